//! A stand-in for a kubelet's container runtime, with one pod. `tests/kubernetes` has the real one.

use futures_util::future::BoxFuture;
use janitor_tests::Node;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use tonic::codegen::Service;
use tonic::{Request, Response, Status, body::Body};

pub const POD_UID: &str = "11111111-2222-3333-4444-555555555555";

pub fn container_id() -> String {
    "ab".repeat(32)
}

#[derive(Clone, Default)]
pub struct Runtime {
    has_exited: Arc<AtomicBool>,
}

/// Both answers are one list in field 1.
#[derive(prost::Message)]
struct Items {
    #[prost(bytes = "vec", repeated, tag = "1")]
    items: Vec<Vec<u8>>,
}

fn fields(all: &[(u32, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (number, value) in all {
        prost::encoding::bytes::encode(*number, &value.to_vec(), &mut bytes);
    }
    bytes
}

impl Runtime {
    pub fn start(node: &Node) -> Self {
        std::fs::create_dir_all(node.path("run/containerd")).unwrap();
        let path = node.path("run/containerd/containerd.sock");
        let listener = std::os::unix::net::UnixListener::bind(path).unwrap();
        listener.set_nonblocking(true).unwrap();
        let runtime = Self::default();
        let server = tonic::transport::Server::builder().add_service(runtime.clone());
        std::thread::spawn(move || {
            tokio::runtime::Runtime::new().unwrap().block_on(async {
                let listener = tokio::net::UnixListener::from_std(listener).unwrap();
                server
                    .serve_with_incoming(tokio_stream::wrappers::UnixListenerStream::new(listener))
                    .await
            })
        });
        runtime
    }

    pub fn end_container(&self) {
        self.has_exited.store(true, SeqCst);
    }

    fn item(&self, method: &str) -> Vec<u8> {
        if method.ends_with("/ListPodSandbox") {
            let names = fields(&[(1, b"train-0"), (2, POD_UID.as_bytes()), (3, b"nlp")]);
            let annotation = fields(&[(1, b"example.org/owner"), (2, b"chen")]);
            return fields(&[(1, b"sandbox"), (2, &names), (6, &annotation)]);
        }
        let mut container = fields(&[
            (1, container_id().as_bytes()),
            (2, b"sandbox"),
            (3, &fields(&[(1, b"main")])),
        ]);
        let state = if self.has_exited.load(SeqCst) { 2 } else { 1 };
        prost::encoding::int32::encode(6, &state, &mut container);
        container
    }
}

impl tonic::server::NamedService for Runtime {
    const NAME: &str = "runtime.v1.RuntimeService";
}

struct Answer(Vec<u8>);

impl tonic::server::UnaryService<()> for Answer {
    type Response = Items;
    type Future = std::future::Ready<Result<Response<Items>, Status>>;

    fn call(&mut self, _: Request<()>) -> Self::Future {
        std::future::ready(Ok(Response::new(Items {
            items: vec![self.0.clone()],
        })))
    }
}

impl Service<http::Request<Body>> for Runtime {
    type Response = http::Response<Body>;
    type Error = std::convert::Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(
        &mut self,
        _: &mut std::task::Context,
    ) -> std::task::Poll<Result<(), Self::Error>> {
        Ok(()).into()
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let answer = Answer(self.item(request.uri().path()));
        let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default());
        Box::pin(async move { Ok(grpc.unary(answer, request).await) })
    }
}
