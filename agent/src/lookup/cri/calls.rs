//! The two calls of Kubernetes' `runtime.v1.RuntimeService` that the agent makes, with only the fields
//! that it reads. The numbers are those of `api.proto` in kubernetes/cri-api.

use anyhow::Result;
use prost::Message;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};

const DEADLINE: Duration = Duration::from_secs(10);
/// The kubelet's own limit.
const MOST_BYTES: usize = 16 << 20;
const SANDBOX_READY: i32 = 0;
const CONTAINER_EXITED: i32 = 2;

/// Both requests have this shape.
#[derive(Message)]
struct ListRequest {
    #[prost(message, optional, tag = "1")]
    filter: Option<Filter>,
}

#[derive(Message)]
struct Filter {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Sandbox>,
}

/// One run of a pod.
#[derive(Message)]
pub struct Sandbox {
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<PodNames>,
    #[prost(int32, tag = "3")]
    state: i32,
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "6")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct PodNames {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Message)]
struct Containers {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    pub sandbox_id: String,
    #[prost(message, optional, tag = "3")]
    pub metadata: Option<ContainerNames>,
    #[prost(int32, tag = "6")]
    state: i32,
}

#[derive(Message)]
pub struct ContainerNames {
    #[prost(string, tag = "1")]
    pub name: String,
}

impl Sandbox {
    pub fn uid(&self) -> Option<&String> {
        self.metadata.as_ref().map(|names| &names.uid)
    }

    pub fn is_ready(&self) -> bool {
        self.state == SANDBOX_READY
    }
}

impl Container {
    pub fn has_exited(&self) -> bool {
        self.state == CONTAINER_EXITED
    }
}

pub struct Runtime(Grpc<Channel>);

impl Runtime {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
        let channel = endpoint.connect_timeout(DEADLINE).connect().await?;
        Ok(Self(
            Grpc::new(channel).max_decoding_message_size(MOST_BYTES),
        ))
    }

    /// The one with this id, or all. `None` if the socket serves no kubelet, as that of Docker's containerd.
    pub async fn sandboxes(&mut self, id: Option<&str>) -> Result<Option<Vec<Sandbox>>> {
        let all: Option<Sandboxes> = self
            .list("/runtime.v1.RuntimeService/ListPodSandbox", id)
            .await?;
        Ok(all.map(|all| all.items))
    }

    pub async fn container(&mut self, id: &str) -> Result<Option<Container>> {
        let all: Option<Containers> = self
            .list("/runtime.v1.RuntimeService/ListContainers", Some(id))
            .await?;
        Ok(all.and_then(|all| all.items.into_iter().find(|it| it.id == id)))
    }

    async fn list<T: Message + Default + 'static>(
        &mut self,
        method: &'static str,
        id: Option<&str>,
    ) -> Result<Option<T>> {
        let filter = id.map(|id| Filter { id: id.to_owned() });
        let request = tonic::Request::new(ListRequest { filter });
        self.0.ready().await?;
        let call = self
            .0
            .unary(request, method.parse()?, tonic_prost::ProstCodec::default());
        match tokio::time::timeout(DEADLINE, call).await? {
            Err(status) if status.code() == tonic::Code::Unimplemented => Ok(None),
            answer => Ok(Some(answer?.into_inner())),
        }
    }
}
