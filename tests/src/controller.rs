//! A real controller on its private Postgres.

use crate::{Daemon, Node, Ran, program, run, scratch, until};
use janitor_domain::record::history::AuditEntry;
use std::path::PathBuf;

pub struct Controller {
    pub daemon: Daemon,
    pub address: String,
    pub folder: tempfile::TempDir,
    arguments: Vec<String>,
}

impl Controller {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn configured(config: &str) -> Self {
        Self::configured_with(config, &[])
    }

    pub fn configured_with(config: &str, arguments: &[&str]) -> Self {
        let folder = scratch();
        let file = folder.path().join("controller.toml");
        std::fs::write(&file, config).unwrap();
        Self::within(
            folder,
            &[&["--config", file.to_str().unwrap()], arguments].concat(),
        )
    }

    pub fn with(arguments: &[&str]) -> Self {
        Self::within(scratch(), arguments)
    }

    fn within(folder: tempfile::TempDir, arguments: &[&str]) -> Self {
        let arguments: Vec<_> = arguments.iter().map(|it| (*it).to_owned()).collect();
        let address = free_address();
        Self {
            daemon: serve(&folder, &address, &arguments),
            address,
            folder,
            arguments,
        }
    }

    /// After `kill -9`.
    pub fn restart(&mut self) {
        self.daemon.crash();
        self.daemon = serve(&self.folder, &self.address, &self.arguments);
    }

    pub fn config(&self) -> PathBuf {
        self.folder.path().join("data/admin.toml")
    }

    pub fn database_url(&self) -> String {
        format!(
            "postgres://janitor@localhost/postgres?host={}/data/postgres",
            self.folder.path().display()
        )
    }

    pub fn command(&self, words: &str) -> std::process::Command {
        let mut command = program("janitorctl");
        command
            .arg("--config")
            .arg(self.config())
            .args(words.split_whitespace());
        command
    }

    pub fn ctl(&self, words: &str) -> Ran {
        run(&mut self.command(words))
    }

    pub fn token(&self, flags: &str) -> String {
        self.ctl(&format!("token create {flags}"))
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    }

    /// A simulated node whose agent has joined and reported.
    pub fn node(&self, name: &str, flags: &str) -> Node {
        let mut node = Node::new();
        self.enrol(&mut node, name, flags);
        node
    }

    pub fn enrol(&self, node: &mut Node, name: &str, flags: &str) {
        node.start_agent(&format!(
            "--node-name {name} --join {} {flags}",
            self.token("")
        ));
        self.wait_for(name, true);
    }

    pub fn wait_for(&self, name: &str, online: bool) {
        let fits = |node: &janitor_domain::report::Node| {
            node.name == name && node.online == online && !node.report.boot_id.is_empty()
        };
        until("the node's state shows", || {
            self.ctl("nodes --json")
                .nodes()
                .iter()
                .any(fits)
                .then_some(())
        });
    }

    pub fn report(&self, name: &str) -> janitor_domain::report::Report {
        self.ctl(&format!("ps {name} --json"))
            .nodes()
            .remove(0)
            .report
    }

    pub fn apply(&self, policy: &str) -> Ran {
        let file = self.folder.path().join("policy.toml");
        std::fs::write(&file, policy).unwrap();
        run(self.command("policy apply --yes").arg(file))
    }

    #[track_caller]
    pub fn wait_for_audit(&self, action: &str, count: usize) -> Vec<AuditEntry> {
        until(&format!("the audit log has {count} of {action}"), || {
            Some(self.audit(action)).filter(|entries| entries.len() >= count)
        })
    }

    pub fn audit(&self, action: &str) -> Vec<AuditEntry> {
        let all: Vec<AuditEntry> =
            serde_json::from_value(self.ctl("audit --json").json()["entries"].take()).unwrap();
        all.into_iter()
            .filter(|entry| entry.action == action)
            .collect()
    }
}

fn serve(folder: &tempfile::TempDir, address: &str, arguments: &[String]) -> Daemon {
    let mut command = program("janitor-controller");
    command
        .args(["serve", "--listen", address, "--data-dir"])
        .arg(folder.path().join("data"))
        .args(arguments);
    let mut daemon = Daemon::start(&mut command, &folder.path().join("log"));
    daemon.wait_for("listening on");
    daemon
}

/// Below the range that the kernel hands out, so that nothing takes the port during a restart.
fn free_address() -> String {
    let random = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
    let candidates = std::iter::repeat_with(|| format!("127.0.0.1:{}", 10_000 + random() % 20_000));
    candidates
        .take(1000)
        .find(|address| std::net::TcpListener::bind(address).is_ok())
        .unwrap()
}
