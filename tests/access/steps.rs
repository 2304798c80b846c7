//! What admins and people do, for the tests that need it done.

use janitor_domain::report::holding::Holding;
use janitor_proto::credentials::Credentials;
use janitor_tests::*;
use rustix::process::Signal;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Whoever has this file of credentials.
pub struct Person(pub PathBuf);

impl Person {
    pub fn added(controller: &Controller, name: &str, role: &str) -> Self {
        let (person, login) = Self::log_in(controller, name, &format!("--role {role}"));
        login.says(&format!("you are {name}, with the role {role}"));
        person
    }

    /// With these flags of `user add`.
    pub fn with(controller: &Controller, name: &str, flags: &str) -> Self {
        Self::log_in(controller, name, flags).0
    }

    fn log_in(controller: &Controller, name: &str, flags: &str) -> (Self, Ran) {
        let person = Self(
            controller
                .folder
                .path()
                .join(format!("{name}/credentials.toml")),
        );
        let token = controller
            .ctl(&format!("user add {name} {flags}"))
            .exits(0)
            .stdout;
        let login = person.login(&token, "").exits(0);
        (person, login)
    }

    pub fn login(&self, token: &str, flags: &str) -> Ran {
        run(self.command(&format!("login {flags}")).stdin(input(token)))
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = program("janitorctl");
        command
            .arg("--config")
            .arg(&self.0)
            .args(words.split_whitespace());
        command
    }

    pub fn ctl(&self, words: &str) -> Ran {
        run(&mut self.command(words))
    }

    pub fn credentials(&self) -> Credentials {
        Credentials::load(&self.0).unwrap()
    }
}

pub fn input(text: &str) -> std::fs::File {
    let file = tempfile::tempfile().unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, text.as_bytes(), 0).unwrap();
    file
}

pub fn data(controller: &Controller) -> PathBuf {
    controller.folder.path().join("data")
}

/// `janitor-controller VERB --data-dir FOLDER FLAGS`.
pub fn on_folder(verb: &str, folder: &Path, flags: &str) -> Command {
    let mut command = program("janitor-controller");
    command
        .args([verb, "--data-dir"])
        .arg(folder)
        .args(flags.split_whitespace());
    command
}

/// Starts a controller whose command gives no `--listen`, and returns it with its address.
pub fn serve(command: &mut Command, log: &Path) -> (Daemon, String) {
    let mut daemon = Daemon::start(command.args(["--listen", "127.0.0.1:0"]), log);
    daemon.wait_for("listening on 127");
    let address = until("the line is whole", || {
        Some(
            daemon
                .log()
                .split_once("listening on ")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    });
    (daemon, address)
}

pub fn stop(daemon: &mut Daemon) {
    daemon.signal(Signal::TERM);
    until("it has stopped", || (!daemon.is_running()).then_some(()));
}

/// Another controller takes the first one's address.
pub fn serve_again(controller: &mut Controller, flags: &str) {
    stop(&mut controller.daemon);
    let mut command = on_folder(
        "serve",
        &data(controller),
        &format!("--listen {} {flags}", controller.address),
    );
    controller.daemon = Daemon::start(&mut command, &controller.folder.path().join("log"));
    controller.daemon.wait_for("listening on");
}

pub fn agent(node: &mut Node) -> &mut Daemon {
    node.agent.as_mut().unwrap()
}

pub fn credentials_of(node: &Node) -> Credentials {
    Credentials::load(&node.path("state/credentials.toml")).unwrap()
}

/// The agent fails by itself, and says why.
#[track_caller]
pub fn agent_fails(node: &Node, flags: &str, why: &str) {
    let agent = node.agent_command(flags);
    let mut bounded = Command::new("timeout");
    bounded
        .arg("60")
        .arg(agent.get_program())
        .args(agent.get_args());
    for (name, value) in agent.get_envs() {
        match value {
            Some(value) => bounded.env(name, value),
            None => bounded.env_remove(name),
        };
    }
    run(&mut bounded).exits(1).says(why);
}

pub fn holdings(ran: Ran) -> Vec<Holding> {
    serde_json::from_value(ran.json()["holdings"].take()).unwrap()
}

pub fn mode(file: &Path) -> u32 {
    file.metadata().unwrap().permissions().mode() & 0o777
}

pub fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-RT").arg(from).arg(to)).exits(0);
}

pub fn sql(url: &str, statements: &str) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async {
        let pool = sqlx::PgPool::connect(url).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(statements))
            .execute(&pool)
            .await
            .unwrap();
    });
}
