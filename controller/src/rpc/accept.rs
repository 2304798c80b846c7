//! Takes connections, up to the limits, and begins TLS on them.

use crate::fleet::Fleet;
use crate::fleet::counts::Refusal;
use futures_util::{Stream, StreamExt};
use janitor_proto::connection::Counted;
use std::{io, net::IpAddr, sync::Arc, time::Duration};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

type Connection = Counted<TcpStream, IpAddr>;

/// Each handshake uses the CA of its moment, which tonic's own TLS could not do.
pub fn accept(
    fleet: Arc<Fleet>,
    listener: TcpListener,
) -> impl Stream<Item = io::Result<TlsStream<Connection>>> {
    let connections = admitted(fleet.clone(), listener);
    let handshakes = connections.map(move |connection| {
        let tls = TlsAcceptor::from(fleet.authority.signer().tls.clone());
        tokio::spawn(async move {
            let shaken = tokio::time::timeout(HANDSHAKE_DEADLINE, tls.accept(connection)).await;
            let failed = |error: &io::Error| tracing::debug!("a TLS handshake failed: {error}");
            shaken.ok()?.inspect_err(failed).ok()
        })
    });
    // The limits on connections already bound how many there are.
    handshakes
        .buffer_unordered(usize::MAX)
        .filter_map(|ended| std::future::ready(ended.ok().flatten().map(Ok)))
}

fn admitted(fleet: Arc<Fleet>, listener: TcpListener) -> impl Stream<Item = Connection> {
    futures_util::stream::unfold((fleet, listener), async |(fleet, listener)| {
        loop {
            let Ok((stream, address)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            match fleet.limiter.admit(stream, address.ip()) {
                Some(counted) => return Some((counted, (fleet, listener))),
                None => fleet.counts.refused(Refusal::Connections),
            }
        }
    })
}
