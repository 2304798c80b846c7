//! Reaches whoever serves the command: the controller, this node's agent, or an agent of our own.

use crate::exit::BadUsage;
use anyhow::{Context, Result, anyhow};
use clap::Args;
use futures_util::{Stream, StreamExt, TryStreamExt};
use hyper_util::rt::TokioIo;
use janitor_domain::access::Role;
use janitor_domain::record::history::AuditEntry;
use janitor_domain::report::Node;
use janitor_proto::credentials::{Credentials, ask_for_trust, parse_address};
use janitor_proto::v1::control_client::ControlClient;
use janitor_proto::{MOST_MESSAGE_BYTES, Wire, v1};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tonic::transport::{Channel, Endpoint};

#[derive(Args, Clone, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Where")]
pub struct Place {
    /// The controller's address and your certificate [default: credentials.toml or admin.toml in ~/.config/gpu-janitor]
    #[arg(long, global = true, env = "JANITOR_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// HOST:PORT of a controller, in place of the config's; may be repeated
    #[arg(long, global = true, env = "JANITOR_CONTROLLER", value_name = "ADDR", value_delimiter = ',', value_parser = parse_address)]
    pub controller: Vec<String>,
    /// This machine alone, with no controller. The default when there is no config
    #[arg(long, global = true)]
    local: bool,
    /// The socket of this machine's agent [default: /run/gpu-janitor/agent.sock]
    #[arg(long, global = true, env = "JANITOR_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
    /// With no agent running: the folder with the GPUs' device files [default: /dev]
    #[arg(long, global = true, env = "JANITOR_DEV_ROOT", value_name = "DIR")]
    dev_root: Option<PathBuf>,
    /// With no agent running: let this command reset a GPU
    #[arg(long, global = true)]
    allow_reset: bool,
}

const CONFIG_NAMES: [&str; 2] = ["credentials.toml", "admin.toml"];

fn own_file(name: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".config")));
    Some(folder?.join("gpu-janitor").join(name))
}

impl Place {
    fn config(&self) -> Option<PathBuf> {
        let default = || {
            CONFIG_NAMES
                .iter()
                .filter_map(|name| own_file(name))
                .find(|file| file.exists())
        };
        if self.local {
            None
        } else {
            self.config.clone().or_else(default)
        }
    }

    /// Where `login` writes.
    pub fn new_config(&self) -> Result<PathBuf> {
        self.config
            .clone()
            .or_else(|| own_file(CONFIG_NAMES[0]))
            .context("you have no home folder: give --config")
    }

    /// This machine, whatever the config.
    pub fn here(&self) -> Self {
        Self {
            local: true,
            ..self.clone()
        }
    }

    /// A command that names a controller must not act on this machine for want of a config.
    pub fn is_local(&self) -> bool {
        self.local || self.config().is_none() && self.controller.is_empty()
    }

    /// `--local` was given.
    pub fn is_only_local(&self) -> bool {
        self.local
    }

    /// The caller has no certificate, and has not asked for this machine alone.
    pub fn may_relay(&self) -> bool {
        self.is_local() && !self.local
    }

    /// Has this machine's agent add the other nodes, if the controller lets it.
    pub fn with_fleet(&self, request: v1::ListRequest) -> v1::ListRequest {
        v1::ListRequest {
            with_fleet: self.may_relay(),
            ..request
        }
    }

    pub fn dev_root(&self) -> &Path {
        self.dev_root.as_deref().unwrap_or(Path::new("/dev"))
    }

    /// `None` if the controller is too old to say.
    pub async fn role(&self) -> Result<Option<Role>> {
        match self.access().await?.who_am_i(v1::WhoAmIRequest {}).await {
            Ok(answer) => Ok(Some(Role::from_wire(answer.into_inner().role)?)),
            // Whatever is wrong, the command's own call will say it better.
            Err(_) => Ok(None),
        }
    }

    /// The start of a command that acts on this node, to print as advice.
    pub fn command_for(&self, verb: &str, node: &str) -> String {
        if self.is_local() {
            format!("janitorctl --local {verb}")
        } else {
            format!("janitorctl {verb} {node}")
        }
    }

    pub async fn controller(&self) -> Result<Channel> {
        let file = self.config().ok_or_else(|| {
            BadUsage(
                "this command needs a controller: run `janitorctl login` or give --config with its admin.toml, and not --local"
                    .to_owned(),
            )
        })?;
        let mut credentials = Credentials::load(&file)?;
        let addresses = if self.controller.is_empty() {
            &credentials.addresses
        } else {
            &self.controller
        };
        let channel = credentials.dial_serving(addresses).await;
        let channel = channel.map_err(|error| match error.wrong_pin {
            true => anyhow!(
                "the controller is not the one that issued {}, or has retired that CA ({error})",
                file.display()
            ),
            false => anyhow!("{error}: check that it runs and can reach its database, or use --local for this machine"),
        })?;
        let renewed = credentials.renew(channel.clone()).await;
        if renewed.is_err() && credentials.has_run_out() {
            anyhow::bail!(
                "your certificate has run out: ask an admin for `janitorctl user add --replace`"
            );
        }
        // After any other failure the command fails too, with a better account of why.
        if renewed.unwrap_or(false)
            && let Err(error) = credentials.save(&file)
        {
            remark!("the certificate will run out, since the new one cannot be saved: {error:#}");
        }
        follow_ca(credentials, &file, channel.clone()).await;
        Ok(channel)
    }

    fn running_agents_socket(&self) -> Result<Option<UnixStream>> {
        Ok(match (&self.socket, &self.dev_root) {
            (Some(path), _) => Some(
                UnixStream::connect(path)
                    .with_context(|| format!("no agent answers on {}", path.display()))?,
            ),
            (None, Some(root)) if root != Path::new("/dev") => None,
            (None, _) => UnixStream::connect(janitor_proto::AGENT_SOCKET).ok(),
        })
    }

    pub async fn agent(&self) -> Result<Channel> {
        let running = self.running_agents_socket()?;
        over(running.map_or_else(|| self.start_private_agent(), Ok)?).await
    }

    pub async fn running_agent(&self) -> Result<Option<ControlClient<Channel>>> {
        match self.running_agents_socket()? {
            Some(stream) => Ok(Some(control_client(over(stream).await?))),
            None => Ok(None),
        }
    }

    /// An agent of our own, even if one is running.
    pub async fn private_control(&self) -> Result<ControlClient<Channel>> {
        Ok(control_client(over(self.start_private_agent()?).await?))
    }

    /// It ends when we hang up. In a process group of its own, so that Ctrl-C cannot cut an order short.
    fn start_private_agent(&self) -> Result<UnixStream> {
        let beside_us = std::env::current_exe()
            .ok()
            .map(|own| own.with_file_name("janitor-agent"))
            .filter(|path| path.exists());
        let (ours, theirs) = UnixStream::pair()?;
        let mut agent = Command::new(beside_us.unwrap_or_else(|| "janitor-agent".into()));
        agent
            .arg("private")
            .stdin(std::os::fd::OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0);
        agent.args(self.allow_reset.then_some("--allow-reset"));
        if let Some(root) = &self.dev_root {
            agent.arg("--dev-root").arg(root);
        }
        agent
            .spawn()
            .context("cannot start janitor-agent: install it beside janitorctl, or on the PATH")?;
        Ok(ours)
    }

    pub async fn control(&self) -> Result<ControlClient<Channel>> {
        let channel = if self.is_local() {
            self.agent().await?
        } else {
            self.controller().await?
        };
        Ok(control_client(channel))
    }

    pub async fn policy(&self) -> Result<v1::policy_client::PolicyClient<Channel>> {
        Ok(
            v1::policy_client::PolicyClient::new(self.controller().await?)
                .max_decoding_message_size(MOST_MESSAGE_BYTES),
        )
    }

    /// This machine's agent, if one runs and the caller has no certificate of their own.
    pub async fn relay(&self) -> Result<Option<v1::owner_client::OwnerClient<Channel>>> {
        if !self.may_relay() {
            return Ok(None);
        }
        let Some(stream) = self.running_agents_socket()? else {
            return Ok(None);
        };
        let client = v1::owner_client::OwnerClient::new(over(stream).await?);
        Ok(Some(client.max_decoding_message_size(MOST_MESSAGE_BYTES)))
    }

    /// Always this machine's agent, whatever the config.
    pub async fn owner(&self) -> Result<v1::owner_client::OwnerClient<Channel>> {
        Ok(v1::owner_client::OwnerClient::new(self.agent().await?)
            .max_decoding_message_size(MOST_MESSAGE_BYTES))
    }

    pub async fn history(&self) -> Result<v1::history_client::HistoryClient<Channel>> {
        Ok(
            v1::history_client::HistoryClient::new(self.controller().await?)
                .max_decoding_message_size(MOST_MESSAGE_BYTES),
        )
    }

    pub async fn access(&self) -> Result<v1::access_client::AccessClient<Channel>> {
        Ok(v1::access_client::AccessClient::new(
            self.controller().await?,
        ))
    }

    /// One page of the audit log.
    pub async fn audit(&self, query: v1::Query) -> Result<Vec<AuditEntry>> {
        let page = self.history().await?.audit(query).await?.into_inner();
        Ok(Vec::from_wire(page.entries)?)
    }

    pub async fn nodes(&self, request: v1::ListRequest) -> Result<Vec<Node>> {
        list(&mut self.control().await?, request)
            .await?
            .try_collect()
            .await
    }
}

/// Takes up a change of CA. Whatever fails here, the command goes on, and the next one tries again.
async fn follow_ca(mut credentials: Credentials, file: &Path, channel: Channel) {
    let Ok(trust) = ask_for_trust(channel.clone()).await else {
        return;
    };
    let save = |moved: &Credentials| {
        let complain =
            |error: &anyhow::Error| remark!("the fleet's change of CA cannot be saved: {error:#}");
        moved.save(file).inspect_err(complain)
    };
    let _ = credentials.follow(channel, &trust, save).await;
}

async fn over(stream: UnixStream) -> Result<Channel> {
    stream.set_nonblocking(true)?;
    let mut stream = Some(tokio::net::UnixStream::from_std(stream)?);
    let once = tower::service_fn(move |_| {
        std::future::ready(
            stream
                .take()
                .map(TokioIo::new)
                .ok_or_else(|| std::io::Error::other("the agent has gone")),
        )
    });
    let endpoint = Endpoint::from_static("http://agent")
        .http2_keep_alive_interval(std::time::Duration::from_secs(4))
        .keep_alive_timeout(std::time::Duration::from_secs(10));
    Ok(endpoint.connect_with_connector(once).await?)
}

fn control_client(channel: Channel) -> ControlClient<Channel> {
    ControlClient::new(channel).max_decoding_message_size(MOST_MESSAGE_BYTES)
}

/// Turns an agent's "I cannot ask the controller for you" into advice.
pub fn needs_certificate(status: tonic::Status) -> anyhow::Error {
    let why = match status.code() {
        tonic::Code::FailedPrecondition => status.message(),
        tonic::Code::Unimplemented => "this machine's agent is too old to ask for you",
        _ => return status.into(),
    };
    let advice = "run `janitorctl login`, or give --config with its admin.toml";
    BadUsage(format!(
        "this command needs a controller, and {why}: {advice}"
    ))
    .into()
}

/// For a request that is about one node.
pub async fn only_node(
    control: &mut ControlClient<Channel>,
    request: v1::ListRequest,
) -> Result<Node> {
    let node = list(control, request).await?.try_next().await?;
    node.context("the node gave no report")
}

/// The named nodes, which look again first, or all as they last reported.
pub fn named(nodes: Vec<String>) -> v1::ListRequest {
    v1::ListRequest {
        fresh: !nodes.is_empty(),
        nodes,
        ..Default::default()
    }
}

pub async fn list(
    control: &mut ControlClient<Channel>,
    request: v1::ListRequest,
) -> Result<impl Stream<Item = Result<Node>> + use<>> {
    Ok(control.list(request).await?.into_inner().map(|node| {
        let mut node = Node::from_wire(node?)?;
        // These serve plans, and are no part of the JSON.
        (node.report.reset_facts, node.report.park_facts) = (None, Vec::new());
        Ok(node)
    }))
}
