//! Runs the agent: as a service, or for one `janitorctl --local` command.

use crate::act::executor::Executor;
use crate::config::Config;
use crate::host::state::{self, StateDir};
use crate::host::view;
use crate::link::enrol;
use crate::link::spool::Spool;
use crate::link::uplink::Uplink;
use crate::parts::{Parts, Role};
use crate::serve::{metrics, socket};
use anyhow::{Context, Result, bail, ensure};
use janitor_program::service;
use janitor_proto::credentials::parse_address;
use janitor_proto::private_file;
use janitor_proto::token::Token;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{future::pending, time::Duration};
use tokio_stream::{StreamExt, wrappers::UnixListenerStream};

/// How long a stopping agent lets the order in hand run on.
const LAST_ORDER_DEADLINE: Duration = Duration::from_secs(30);

/// A scan that has not ended in this time never will.
const STUCK_AFTER_MS: u64 = 120_000;
const DEFAULT_JOIN_FILE: &str = "/etc/gpu-janitor/join-token";

#[derive(clap::Args)]
pub struct Run {
    /// Where the agent keeps its identity, journal and unsent events
    #[arg(long, env = "JANITOR_STATE_DIR", default_value = state::DEFAULT, value_name = "DIR")]
    pub state_dir: PathBuf,
    /// The name to join under [default: the host name]
    #[arg(long, env = "JANITOR_NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,
    /// A token from `janitorctl token create`; needed on the first start only
    #[arg(
        long,
        env = "JANITOR_JOIN",
        hide_env_values = true,
        value_name = "TOKEN"
    )]
    pub join: Option<String>,
    /// Read the token from a file, where other users cannot see it [default: /etc/gpu-janitor/join-token, if it exists]
    #[arg(long, conflicts_with = "join", value_name = "FILE")]
    pub join_file: Option<PathBuf>,
    /// HOST:PORT of a controller, in place of the token's; may be repeated
    #[arg(long, env = "JANITOR_CONTROLLER", value_name = "ADDR", value_delimiter = ',', value_parser = parse_address)]
    pub controller: Vec<String>,
    /// Serve Prometheus metrics here, such as on 127.0.0.1:7449
    #[arg(long, env = "JANITOR_METRICS", value_name = "ADDR")]
    pub metrics: Option<String>,
    /// Let orders reset a GPU
    #[arg(long, conflicts_with = "observe_only")]
    pub allow_reset: bool,
    /// Refuse to kill, unpin, park or reset. It binds local commands too, until a start without it
    #[arg(long, env = "JANITOR_OBSERVE_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    pub observe_only: bool,
    /// Where `janitorctl --local` finds the agent [default: /run/gpu-janitor/agent.sock]
    #[arg(long, env = "JANITOR_SOCKET", value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// Unpin through this socket of systemd's, in place of a child. The packaged unit sets it
    #[arg(long, env = "JANITOR_TRACER_SOCKET", value_name = "PATH")]
    pub tracer_socket: Option<PathBuf>,
}

pub async fn run(config: Config, arguments: Run) -> Result<()> {
    prepare()?;
    let state = StateDir::new(&arguments.state_dir);
    state.create()?;
    let _lock = private_file::lock(&state.path("agent.lock"))?.with_context(|| {
        format!(
            "another agent is running on {}",
            arguments.state_dir.display()
        )
    })?;
    let stop = service::stop_signal()?;
    let name = enrol::node_name(&state, arguments.node_name.clone(), &config.dev_root)?;
    let token = token(&arguments, &state)?;
    let in_fleet = token.is_some() || enrol::has_joined(&state);
    let spool = in_fleet
        .then(|| Spool::open(state.path("spool.jsonl"), config.spool_bytes()))
        .transpose()?
        .map(Arc::new);
    let scraped = metrics::listen(arguments.metrics.as_deref()).await?;
    let (listener, _socket_lock) = listen(arguments.socket.as_deref(), &config, &state)?;

    let role = Role::Service {
        observe_only: arguments.observe_only,
        spool: spool.clone(),
    };
    let (parts, observing) = Parts::start(&config, &state, role)?;
    let Parts {
        observer,
        executor,
        records,
        contact,
    } = &parts;
    let started_ms = view::uptime_ms();
    let is_scanning = || {
        view::uptime_ms().saturating_sub(observer.latest().report.uptime_ms.max(started_ms))
            < STUCK_AFTER_MS
    };
    let work = async {
        executor.recover().await?;
        tokio::select! {
            ended = socket::serve(parts.local(name.clone()), UnixListenerStream::new(listener)) => ended,
            ended = report(&name, token, &arguments.controller, &config, &state, &parts) => ended,
            ended = metrics::serve(scraped, observer.clone(), spool, contact.clone()) => ended,
            never = executor.tend_parked(&name) => never,
            never = executor.mend_journal() => never,
            () = stop => Ok(()),
        }
    };
    tokio::select! {
        ended = work => ended?,
        _ = observing => bail!("the observer has stopped"),
        never = service::report_to_systemd(is_scanning) => never,
    }
    let _ = tokio::time::timeout(LAST_ORDER_DEADLINE, executor.finish()).await;
    let parked: Vec<_> = records
        .parking
        .entries()
        .iter()
        .filter(|entry| !entry.is_held)
        .map(|entry| entry.process.pid)
        .collect();
    if !parked.is_empty() {
        tracing::warn!(
            "still parked: {}; until the agent is back, only `janitorctl --local unpark --all` restores them",
            janitor_domain::text::pids(parked)
        );
    }
    Ok(())
}

/// Joins if it must, and then keeps the link up. It ends only if the controller refuses a token.
async fn report(
    name: &str,
    mut token: Option<Token>,
    addresses: &[String],
    config: &Config,
    state: &StateDir,
    parts: &Parts,
) -> Result<()> {
    let Some(spool) = &parts.records.spool else {
        tracing::info!(
            "no controller: serving `janitorctl --local` only, until started with --join"
        );
        return pending().await;
    };
    let mut must_join = enrol::credentials(state).is_err();
    loop {
        let credentials = match token.take_if(|_| must_join) {
            Some(token) => enrol::join(state, name, token, &config.dev_root).await?,
            None => enrol::credentials(state)?,
        };
        Uplink {
            credentials,
            addresses,
            state,
            dev_root: &config.dev_root,
            observer: &parts.observer,
            restraints: &parts.records.restraints,
            executor: &parts.executor,
            spool,
            contact: &parts.contact,
            controller_version: None,
        }
        .run(token.is_some())
        .await;
        must_join = true;
    }
}

/// Ends when `janitorctl` hangs up, but not in the middle of an order.
pub async fn private(config: Config, state: StateDir) -> Result<()> {
    prepare()?;
    let connect = || {
        let stream =
            std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stream)
    };
    let (parts, observing) = Parts::start(&config, &state, Role::OneCommand)?;
    if Executor::has_unfinished_reset(&state) {
        parts.executor.recover().await?;
    }
    let hung_up = tokio::task::spawn_blocking(|| {
        let stdin = std::io::stdin();
        let mut watched = [rustix::event::PollFd::new(
            &stdin,
            rustix::event::PollFlags::RDHUP,
        )];
        while rustix::event::poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
    });
    let connections = tokio_stream::once(connect()).chain(tokio_stream::pending());
    tokio::select! {
        ended = socket::serve(parts.local(enrol::host_name()), connections) => ended?,
        _ = observing => bail!("the observer has stopped"),
        _ = hung_up => {}
    }
    parts.executor.finish().await;
    Ok(())
}

fn prepare() -> Result<()> {
    ensure!(
        view::proc_is_ours(),
        "/proc belongs to another pid namespace: mount this namespace's own"
    );
    // An order holds two descriptors for each process.
    service::take_all_descriptors();
    Ok(())
}

/// One that the node has not joined with. Once it has joined, a token that cannot be read is no fault.
fn token(arguments: &Run, state: &StateDir) -> Result<Option<Token>> {
    let default = Path::new(DEFAULT_JOIN_FILE);
    let has_default = arguments.join.is_none()
        && arguments.state_dir == Path::new(state::DEFAULT)
        && default.exists();
    let read = |file: &Path| {
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
    };
    let text = arguments
        .join_file
        .as_deref()
        .or(has_default.then_some(default))
        .map(read)
        .or(arguments.join.clone().map(Ok));
    let mut token = match text.map(|text| Token::decode(&text?)) {
        Some(Ok(token)) if !enrol::has_joined(state) || enrol::is_new(state, &token)? => token,
        Some(Err(error)) if !enrol::has_joined(state) => return Err(error),
        _ => return Ok(None),
    };
    if !arguments.controller.is_empty() {
        token.controller.addresses.clone_from(&arguments.controller);
    }
    Ok(Some(token))
}

/// Only the agent of the real `/dev` takes the machine's socket.
fn listen(
    asked: Option<&Path>,
    config: &Config,
    state: &StateDir,
) -> Result<(tokio::net::UnixListener, std::fs::File)> {
    if let Some(path) = asked {
        return socket::bind(path);
    }
    let own = state.path("agent.sock");
    if config.dev_root != Path::new("/dev") {
        return socket::bind(&own);
    }
    socket::bind(Path::new(janitor_proto::AGENT_SOCKET)).or_else(|error| {
        tracing::warn!("{error:#}; using {}", own.display());
        socket::bind(&own)
    })
}
