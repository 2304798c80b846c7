//! Starts the controller, and stops it cleanly.

use crate::access::authority::Authority;
use crate::access::first_admin;
use crate::access::{limits::Limiter, site_ca::SiteCa};
use crate::config::Config;
use crate::fleet::Fleet;
use crate::fleet::{chores, node_conditions, repeat::repeat};
use crate::kubernetes::Cluster;
use crate::store;
use crate::store::postgres::Private;
use crate::web;
use crate::{notify, rpc};
use anyhow::{Context, Result};
use janitor_program::service;
use janitor_proto::credentials::parse_address;
use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tokio::net::{TcpListener, TcpSocket};

const DEFAULT_WEB: &str = "127.0.0.1:7448";
/// A whole fleet comes back within seconds of a restart.
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
pub struct Serve {
    /// Where admin.toml and the private Postgres go
    #[arg(long, env = "JANITOR_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where agents and janitorctl connect
    #[arg(
        long,
        env = "JANITOR_LISTEN",
        default_value = "0.0.0.0:7447",
        value_name = "ADDR"
    )]
    pub listen: String,
    /// HOST:PORT at which nodes reach a controller, for tokens and admin.toml; may be repeated
    /// [default: from --listen and the host name]
    #[arg(long, env = "JANITOR_ADVERTISE", value_name = "ADDR", value_delimiter = ',', value_parser = parse_address)]
    pub advertise: Vec<String>,
    /// Where the web page and the metrics are served, in plain HTTP [default: 127.0.0.1:7448]
    #[arg(long, env = "JANITOR_WEB", value_name = "ADDR")]
    pub web: Option<String>,
    /// Where browsers reach that page, unless the config has `web_url` [default: from --web]
    #[arg(long, env = "JANITOR_WEB_URL", value_name = "URL")]
    pub web_url: Option<reqwest::Url>,
    /// Keep admin.toml's key in the database, so that controllers whose folders do not last are one admin
    #[arg(long, env = "JANITOR_SHARED_ADMIN", value_parser = clap::builder::BoolishValueParser::new())]
    pub shared_admin: bool,
    /// Settings in TOML [default: /etc/gpu-janitor/controller.toml, if it exists]
    #[arg(long, env = "JANITOR_CONTROLLER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use this Postgres, and start no private one
    #[arg(
        long,
        env = "JANITOR_DATABASE_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub database_url: Option<String>,
    #[command(flatten)]
    pub site_ca: SiteCa,
    #[command(flatten)]
    pub cluster: Cluster,
}

pub async fn run(arguments: Serve) -> Result<()> {
    let config = Config {
        cluster: arguments.cluster.clone(),
        ..Config::load(arguments.config.as_deref())?
    };
    config.cluster.check()?;
    let folder = &arguments.data_dir;
    let _lock = store::postgres::lock_data_folder(folder)?
        .with_context(|| format!("another controller is running on {}", folder.display()))?;
    let listener = listen(&arguments.listen)
        .await
        .with_context(|| format!("cannot listen on {} (see --listen)", arguments.listen))?;
    let (web_listener, local) = (
        listen_for_web(arguments.web.as_deref()).await?,
        listener.local_addr()?,
    );
    let stop = service::stop_signal()?;

    let (
        _private,
        store::setup::Pools {
            main: pool,
            reports,
        },
    ) = store::open(arguments.database_url.as_deref(), Private::start(folder)).await?;
    store::policies::add_default(&pool).await?;
    let own_web_url = format!("http://{}", reachable_at(web_listener.local_addr()?)[0]);
    let fleet = Arc::new(Fleet {
        authority: Authority::load(&pool, &arguments.site_ca, config.certificate_lifetime).await?,
        addresses: addresses(&arguments, local),
        is_advertised: !arguments.advertise.is_empty(),
        web_url: config
            .web_url
            .as_ref()
            .or(arguments.web_url.as_ref())
            .map_or(own_web_url, |url| {
                url.as_str().trim_end_matches('/').to_owned()
            }),
        limiter: Limiter::new(config.limits, service::take_all_descriptors()),
        links: Default::default(),
        counts: Default::default(),
        health: Default::default(),
        config,
        pool,
        reports,
    });
    let signer = fleet.authority.signer();
    first_admin::ensure(
        &fleet.pool,
        &signer,
        &fleet.addresses,
        folder,
        arguments.shared_admin,
    )
    .await?;
    tracing::info!(
        "the web page and metrics are on {}",
        web_listener.local_addr()?
    );
    tracing::info!("listening on {local}");
    tokio::select! {
        ended = rpc::serve(fleet.clone(), listener) => return ended,
        ended = web::serve(fleet.clone(), web_listener) => return ended,
        () = chores::run(&fleet, notify::receivers) => {}
        () = notify::deliver(&fleet.pool, &fleet.config, &fleet.counts) => {}
        () = node_conditions::run(&fleet) => {}
        () = follow_authority(&fleet, folder, signer.trust()) => {}
        never = service::report_to_systemd(|| true) => never,
        () = stop => {}
    }
    let _ = tokio::time::timeout(
        Duration::from_secs(2),
        store::sessions::close(&fleet.pool, &fleet.links.sessions()),
    )
    .await;
    Ok(())
}

/// Takes up a rotation or a retirement, through whichever controller it came, and passes it on to the
/// agents that are connected here and to `admin.toml`.
async fn follow_authority(fleet: &Fleet, folder: &Path, trust: janitor_proto::v1::Trust) {
    let passed_on = std::cell::RefCell::new(trust);
    repeat(Duration::from_secs(1), "follow the CA", || async {
        let signer = fleet.authority.refresh(&fleet.pool).await?;
        if passed_on.replace(signer.trust()) != signer.trust() {
            fleet.links.wake(None);
            first_admin::renew(&fleet.pool, &signer, None, folder).await;
        }
        Ok(())
    })
    .await
}

pub async fn resolve(address: &str) -> Result<SocketAddr> {
    tokio::net::lookup_host(address)
        .await?
        .next()
        .context("the name has no address")
}

async fn listen(address: &str) -> Result<TcpListener> {
    let address = resolve(address).await?;
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(BACKLOG)?)
}

/// A second controller on the host must start too, so the default gives way to any free port.
async fn listen_for_web(asked: Option<&str>) -> Result<TcpListener> {
    match (listen(asked.unwrap_or(DEFAULT_WEB)).await, asked) {
        (Err(_), None) => listen("127.0.0.1:0").await,
        (listener, _) => listener
            .with_context(|| format!("cannot listen on {} (see --web)", asked.unwrap_or_default())),
    }
}

pub fn addresses(arguments: &Serve, listening: SocketAddr) -> Vec<String> {
    if arguments.advertise.is_empty() {
        reachable_at(listening)
    } else {
        arguments.advertise.clone()
    }
}

fn reachable_at(listening: SocketAddr) -> Vec<String> {
    if !listening.ip().is_unspecified() {
        return vec![listening.to_string()];
    }
    let host = nix::unistd::gethostname()
        .ok()
        .and_then(|name| name.into_string().ok());
    host.into_iter()
        .chain(["127.0.0.1".to_owned()])
        .map(|host| format!("{host}:{}", listening.port()))
        .collect()
}
