//! The wire: gRPC services, their conversions to and from the domain, and how peers trust each other.

pub mod backoff;
mod codec;
pub mod connection;
mod convert;
pub mod credentials;
pub mod private_file;
pub mod secret;
pub mod token;

pub use convert::{Malformed, Wire};

#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("janitor.v1");
}

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Where the agent of a node serves `janitorctl --local`.
pub const AGENT_SOCKET: &str = "/run/gpu-janitor/agent.sock";

/// The controller's version, in the metadata of its answer to `Agent.Link`. The first release sends none.
pub const VERSION_HEADER: &str = "janitor-version";

/// Room for a plan that covers a large fleet.
pub const MOST_MESSAGE_BYTES: usize = 64 << 20;

/// Room for a report at the limits of `janitor_domain::report::bounds`.
pub const MOST_REPORT_BYTES: usize = 16 << 20;

/// The answers of a streaming call.
pub type Stream<T> =
    std::pin::Pin<Box<dyn tokio_stream::Stream<Item = Result<T, tonic::Status>> + Send>>;

/// Our own words if the peer sent any, else the deepest cause, which is the one that says most.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let deepest = std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error);
    let text = deepest
        .downcast_ref::<tonic::Status>()
        .map_or_else(|| deepest.to_string(), |status| status.message().to_owned());
    janitor_domain::text::line(&text, 2000)
}
