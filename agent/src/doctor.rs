//! Checks that an agent here would see everything and could reach its controller.

use crate::config::Config;
use crate::host::state::StateDir;
use crate::host::{open_files, view};
use crate::link::enrol;
use crate::lookup::cri::Runtimes;
use crate::watch::Depth;
use crate::watch::scanner::Scanner;
use anyhow::Result;
use janitor_domain::text::count;
use janitor_program::output;
use janitor_proto::v1;
use std::{os::fd::AsRawFd, path::Path, process::ExitCode};

enum Check {
    Good(String),
    /// The agent works, with less to go on.
    Limited(String),
    Bad(String),
}

fn either(good: bool, yes: &str, otherwise: fn(String) -> Check, no: &str) -> Check {
    if good {
        Check::Good(yes.to_owned())
    } else {
        otherwise(no.to_owned())
    }
}

pub async fn examine(config: Config, state_dir: &Path, addresses: Vec<String>) -> Result<ExitCode> {
    let snapshot = Scanner::for_one_command(&config)
        .scan(Depth::Full, &Default::default)
        .await
        .snapshot;
    let own = std::fs::File::open("/proc/self/stat").ok();
    let own = own
        .as_ref()
        .map(|file| (std::process::id(), file.as_raw_fd()));
    let has_pidfd = rustix::process::pidfd_open(
        rustix::process::getpid(),
        rustix::process::PidfdFlags::empty(),
    )
    .is_ok();
    let mut troubles = snapshot.problems.clone();
    troubles.extend(
        snapshot
            .gpus
            .iter()
            .filter_map(|gpu| Some(format!("GPU {}: {}", gpu.index, gpu.problem.as_ref()?))),
    );
    let driver = format!(
        "version {}, {}",
        snapshot.driver.as_deref().unwrap_or("unknown"),
        count(snapshot.gpus.len(), "GPU")
    );
    let mut checks = vec![
        (
            "privileges",
            either(
                snapshot.view.privileged,
                "other users' processes can be read",
                Check::Bad,
                "only your own processes can be read: run as root",
            ),
        ),
        (
            "namespace",
            either(
                snapshot.view.host_pids && view::proc_is_ours(),
                "the host's pids",
                Check::Bad,
                "a container's pids: run on the host, or with --pid=host or hostPID",
            ),
        ),
        (
            "driver",
            either(
                troubles.is_empty() && !snapshot.gpus.is_empty(),
                &driver,
                Check::Bad,
                troubles.first().unwrap_or(&driver),
            ),
        ),
        ("events", process_events(&config)),
        (
            "pidfd",
            either(
                has_pidfd,
                "available",
                Check::Limited,
                "not available: signals fall back on a check just before the kill",
            ),
        ),
        (
            "kcmp",
            either(
                own.and_then(|own| open_files::compare(own, own)).is_some(),
                "available",
                Check::Limited,
                "not available: heirs are traced by lineage and process group alone",
            ),
        ),
        ("state", state_folder(state_dir)),
        (
            "controller",
            controller(&StateDir::new(state_dir), addresses).await,
        ),
    ];
    for socket in Runtimes::new(&config).sockets() {
        checks.extend(runtime(&socket).await.map(|check| ("runtime", check)));
    }
    for (name, check) in &checks {
        let (mark, what) = match check {
            Check::Good(what) => ("ok", what),
            Check::Limited(what) => ("note", what),
            Check::Bad(what) => ("FAIL", what),
        };
        output::line(&format!("{mark:<5} {name:<11} {what}"))?;
    }
    if checks
        .iter()
        .any(|(_, check)| matches!(check, Check::Bad(_)))
    {
        Ok(ExitCode::FAILURE)
    } else {
        Ok(ExitCode::SUCCESS)
    }
}

fn process_events(config: &Config) -> Check {
    match crate::watch::witness::subscribe(config) {
        Ok(_) => Check::Good("the kernel tells of every fork, exec and exit".to_owned()),
        Err(why) => Check::Limited(format!(
            "no process events ({why}): pidfds tell how a parent ended from Linux 6.15, and before that only zombies do"
        )),
    }
}

fn state_folder(folder: &Path) -> Check {
    let name = folder.display();
    match StateDir::new(folder).test_writing() {
        Ok(()) => Check::Good(format!("{name} can be written")),
        Err(_) if !folder.exists() => Check::Limited(format!(
            "{name} does not exist: the agent's first start makes it"
        )),
        Err(error) => Check::Bad(format!(
            "{name} cannot be written, so every order is refused: {error}"
        )),
    }
}

/// `None` for a socket that serves no kubelet.
async fn runtime(socket: &Path) -> Option<Check> {
    let name = socket.display();
    Some(match Runtimes::count_pods(socket).await.transpose()? {
        Ok(pods) => Check::Good(format!("{name} lists {}", count(pods, "pod"))),
        Err(error) => Check::Limited(format!(
            "{name} does not answer, so its pods have no names: {error:#}"
        )),
    })
}

async fn controller(state: &StateDir, addresses: Vec<String>) -> Check {
    if !enrol::has_joined(state) {
        return Check::Limited(
            "this state folder has not joined a fleet: run `janitor-agent run --join TOKEN`"
                .to_owned(),
        );
    }
    let ask = async {
        let mut credentials = enrol::credentials(state)?;
        if !addresses.is_empty() {
            credentials.addresses = addresses;
        }
        let channel = credentials.dial().await?;
        let answer = v1::agent_client::AgentClient::new(channel)
            .identify(v1::IdentifyRequest {})
            .await;
        answer
            .map(|answer| answer.into_inner().node)
            .map_err(|status| anyhow::anyhow!(janitor_proto::cause(&status)))
    };
    match ask.await {
        Ok(node) => Check::Good(format!("reached, and it knows this node as {node}")),
        Err(error) => Check::Bad(format!("{error:#}")),
    }
}
