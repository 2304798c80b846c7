//! The gRPC services, a file each, behind one `gate`.

mod accept;
mod access;
mod agent;
mod ca;
mod caller;
mod control;
mod enrolment;
mod gate;
mod history;
mod oversight;
mod people;
mod policy;
mod relay;
mod rights;
mod tokens;
mod upward;

use crate::fleet::Fleet;
use crate::store;
use anyhow::Result;
use janitor_domain::text::hostlist;
use janitor_proto::v1;
use std::{sync::Arc, time::Duration};
use tonic::{Response, Status};

/// Of a message to a service that needs no certificate.
const MOST_STRANGER_BYTES: usize = 16 << 10;

type Answer<T> = Result<Response<T>, Status>;

/// Implements every service.
#[derive(Clone)]
struct Api(Arc<Fleet>);

impl std::ops::Deref for Api {
    type Target = Fleet;
    fn deref(&self) -> &Fleet {
        &self.0
    }
}

pub async fn serve(fleet: Arc<Fleet>, listener: tokio::net::TcpListener) -> Result<()> {
    let api = Api(fleet.clone());
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(janitor_proto::DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(15)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        .max_concurrent_streams(crate::access::limits::STREAMS_PER_CONNECTION)
        .layer(gate::Gate(fleet.clone()))
        .add_service(health.max_decoding_message_size(MOST_STRANGER_BYTES))
        .add_service(
            reflection()
                .build_v1()?
                .max_decoding_message_size(MOST_STRANGER_BYTES),
        )
        .add_service(
            reflection()
                .build_v1alpha()?
                .max_decoding_message_size(MOST_STRANGER_BYTES),
        )
        .add_service(
            v1::enrolment_server::EnrolmentServer::new(api.clone())
                .max_decoding_message_size(MOST_STRANGER_BYTES),
        )
        .add_service(v1::agent_server::AgentServer::new(api.clone()))
        .add_service(v1::ca_server::CaServer::new(api.clone()))
        .add_service(v1::control_server::ControlServer::new(api.clone()))
        .add_service(v1::history_server::HistoryServer::new(api.clone()))
        .add_service(v1::policy_server::PolicyServer::new(api.clone()))
        .add_service(v1::oversight_server::OversightServer::new(api.clone()))
        .add_service(v1::relay_server::RelayServer::new(api.clone()))
        .add_service(v1::access_server::AccessServer::new(api));
    tokio::select! {
        ended = server.serve_with_incoming(accept::accept(fleet.clone(), listener)) => Ok(ended?),
        never = report_health(&fleet, reporter) => never,
    }
}

/// Gives the same answer as `/readyz`.
async fn report_health(fleet: &Fleet, reporter: tonic_health::server::HealthReporter) -> ! {
    use tonic_health::ServingStatus::{NotServing, Serving};
    loop {
        reporter
            .set_service_status(
                "",
                if fleet.check_ready().await.is_ok() {
                    Serving
                } else {
                    NotServing
                },
            )
            .await;
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

impl Fleet {
    /// Fails with the valid names if any of these is no node's.
    async fn check_nodes(&self, names: &[String]) -> Result<(), Status> {
        self.check_names(names, false).await
    }

    async fn check_names(&self, names: &[String], even_removed: bool) -> Result<(), Status> {
        if names.is_empty() {
            return Ok(());
        }
        let Some(name) = store::nodes::first_unknown(&self.pool, names, even_removed)
            .await
            .map_err(trouble)?
        else {
            return Ok(());
        };
        Err(Status::not_found(hostlist::no_such_node(
            &name,
            &store::nodes::names(&self.pool).await.map_err(trouble)?,
        )))
    }
}

/// Logs a failure of our own, and tells the caller no more than it needs.
fn trouble(error: impl Into<anyhow::Error>) -> Status {
    tracing::error!("{:#}", error.into());
    Status::unavailable("the controller's database failed: see the controller's log")
}
