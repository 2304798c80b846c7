//! Asks the node's Kubernetes runtime about one container. Its socket is as good as root, and the agent
//! only lists.

mod calls;

use super::reply::{Reply, State};
use crate::config::Config;
use crate::host::view;
use anyhow::{Context, Result};
use calls::{Runtime, Sandbox};
use janitor_domain::observe::container::{Placement, Pod};
use janitor_domain::text;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Of containerd, k3s and RKE2, k0s, MicroK8s, CRI-O, and cri-dockerd.
const SOCKETS: [&str; 6] = [
    "run/containerd/containerd.sock",
    "run/k3s/containerd/containerd.sock",
    "run/k0s/containerd.sock",
    "var/snap/microk8s/common/run/containerd.sock",
    "run/crio/crio.sock",
    "run/cri-dockerd.sock",
];
/// With the host's pids, a pod reaches the host's files here.
const HOST_ROOT: &str = "/proc/1/root";

pub struct Runtimes {
    configured: Option<PathBuf>,
    dev_root: PathBuf,
    owner_label: Option<String>,
    owner_annotation: Option<String>,
}

impl Runtimes {
    pub fn new(config: &Config) -> Self {
        Self {
            configured: config.runtime_socket.clone(),
            dev_root: config.dev_root.clone(),
            owner_label: config.owner_label.clone(),
            owner_annotation: config.owner_annotation.clone(),
        }
    }

    /// Those that exist, and that this user may open. A simulated machine has its own, beside its device files.
    pub fn sockets(&self) -> Vec<PathBuf> {
        let is_usable =
            |path: &PathBuf| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
        if let Some(path) = &self.configured {
            let on_host = Path::new(HOST_ROOT).join(path.strip_prefix("/").unwrap_or(path));
            return vec![Some(on_host).filter(is_usable).unwrap_or(path.clone())];
        }
        let find = |name: &&str| {
            let places = [
                self.dev_root.with_file_name(name),
                Path::new(HOST_ROOT).join(name),
            ];
            places.into_iter().find(is_usable)
        };
        SOCKETS.iter().filter_map(find).collect()
    }

    /// How many pods the runtime at this socket has. `None` if it serves no kubelet.
    pub async fn count_pods(socket: &Path) -> Result<Option<usize>> {
        let pods = Runtime::connect(socket).await?.sandboxes(None).await?;
        Ok(pods.map(|pods| pods.len()))
    }

    /// `None` if the machine has no runtime. The container is absent only if every runtime says so.
    pub async fn ask(self: Arc<Self>, container: Placement) -> Result<Option<Reply>> {
        let (mut absent, mut failure) = (Vec::new(), None);
        for socket in self.sockets() {
            match self.ask_at(&socket, &container).await {
                Ok(Some(reply)) if matches!(reply.state, State::Absent { .. }) => {
                    absent.push(reply)
                }
                Ok(Some(reply)) => return Ok(Some(reply)),
                Ok(None) => {}
                Err(error) => failure = Some(error.context(socket.display().to_string())),
            }
        }
        if let Some(error) = failure {
            tracing::debug!("cannot ask about pod {}: {error:#}", container.job_id);
            return Err(error);
        }
        let would_know = |reply: &Reply| reply.state == State::Absent { would_know: true };
        let runtimes = absent.iter().flat_map(|it| it.runtimes.clone()).collect();
        Ok(absent
            .into_iter()
            .max_by_key(would_know)
            .map(|reply| Reply { runtimes, ..reply }))
    }

    async fn ask_at(&self, socket: &Path, asked: &Placement) -> Result<Option<Reply>> {
        let asked_at_ms = view::uptime_ms();
        let mut runtime = Runtime::connect(socket).await?;
        let container = match &asked.container_id {
            Some(id) => runtime.container(id).await?,
            None => None,
        };
        let sandbox_id = container.as_ref().map(|it| it.sandbox_id.as_str());
        let Some(sandboxes) = runtime.sandboxes(sandbox_id).await? else {
            return Ok(None);
        };
        let sandbox = sandboxes.iter().find(|it| it.uid() == Some(&asked.job_id));
        let state = match (&container, sandbox) {
            (Some(container), _) if container.has_exited() => State::Exited,
            (None, None) => State::Absent {
                would_know: asked.is_top_level && sandboxes.iter().any(Sandbox::is_ready),
            },
            _ => State::NotOver,
        };
        Ok(Some(Reply {
            name: container.and_then(|it| Some(text::line(&it.metadata?.name, 63))),
            pod: sandbox.map(pod_of).transpose()?,
            owner: sandbox.and_then(|it| self.owner_of(it)),
            ..Reply::new(socket, asked_at_ms, state)
        }))
    }

    fn owner_of(&self, sandbox: &Sandbox) -> Option<String> {
        let places = [
            (&self.owner_label, &sandbox.labels),
            (&self.owner_annotation, &sandbox.annotations),
        ];
        let mut values = places
            .into_iter()
            .filter_map(|(key, all)| all.get(key.as_ref()?));
        values.find(|owner| !owner.is_empty()).cloned()
    }
}

fn pod_of(sandbox: &Sandbox) -> Result<Pod> {
    let names = sandbox.metadata.as_ref().context("the pod has no name")?;
    Ok(Pod {
        namespace: text::line(&names.namespace, 63),
        name: text::line(&names.name, 253),
        uid: names.uid.clone(),
    })
}
