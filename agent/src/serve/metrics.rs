//! This node's Prometheus metrics, for sites that want figures for each GPU.

use crate::host::view;
use crate::link::contact::Contact;
use crate::link::spool::Spool;
use crate::watch::observer::Observer;
use anyhow::{Context, Result};
use axum::{Router, http::header, routing::get};
use janitor_domain::report::Verdict;
use janitor_program::metrics::{CONTENT_TYPE, Scrape, label};
use std::sync::Arc;
use tokio::net::TcpListener;

pub async fn listen(address: Option<&str>) -> Result<Option<TcpListener>> {
    let Some(address) = address else {
        return Ok(None);
    };
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (see --metrics)"))?;
    tracing::info!("metrics are on {}", listener.local_addr()?);
    Ok(Some(listener))
}

pub async fn serve(
    listener: Option<TcpListener>,
    observer: Observer,
    spool: Option<Arc<Spool>>,
    contact: Arc<Contact>,
) -> Result<()> {
    let Some(listener) = listener else {
        return std::future::pending().await;
    };
    let answer = async move || {
        (
            [(header::CONTENT_TYPE, CONTENT_TYPE)],
            scrape(&observer, spool.as_deref(), contact.is_connected()),
        )
    };
    Ok(axum::serve(listener, Router::new().route("/metrics", get(answer))).await?)
}

fn scrape(observer: &Observer, spool: Option<&Spool>, is_connected: bool) -> String {
    let (mut scrape, look) = (Scrape::new("janitor_agent"), observer.latest());
    let (report, mut memory, mut held) = (&look.report, Vec::new(), Vec::new());
    for gpu in &report.gpus {
        let of_gpu = |name, value: &str| [label("gpu", gpu.index), label(name, value)].concat();
        let kinds = [
            ("total", gpu.total_bytes),
            ("used", gpu.used_bytes),
            ("unexplained", gpu.unexplained_bytes),
        ];
        memory.extend(
            kinds
                .into_iter()
                .filter_map(|(kind, bytes)| Some((of_gpu("kind", kind), bytes?))),
        );
        held.extend(Verdict::ALL.iter().map(|it| {
            (
                of_gpu("verdict", it.word()),
                report.bytes_of(*it, Some(&gpu.uuid)),
            )
        }));
    }
    let count = |verdict: &Verdict| {
        report
            .groups
            .iter()
            .filter(|group| group.verdict == *verdict)
            .count() as u64
    };
    scrape.gauges("gpu_memory_bytes", "Memory of each GPU", memory);
    scrape.gauges("held_bytes", "GPU memory that groups hold", held);
    scrape.gauge(
        "parked_bytes",
        "GPU memory that parked groups have given back",
        report.parked_bytes(),
    );
    scrape.gauges(
        "groups",
        "Groups of holders",
        Verdict::ALL
            .iter()
            .map(|it| (label("verdict", it), count(it))),
    );
    scrape.gauge(
        "partial_view",
        "Whether there may be holders that are not shown",
        report.partial.into(),
    );
    scrape.gauge(
        "report_age_seconds",
        "Time since the last scan",
        view::uptime_ms().saturating_sub(report.uptime_ms) / 1000,
    );
    scrape.gauge(
        "state_writable",
        "Whether the state folder takes writes, without which every order is refused",
        report.cannot_write.is_none().into(),
    );
    if let Some(spool) = spool {
        scrape.gauge(
            "spool_bytes",
            "Events that the controller has not acknowledged",
            spool.bytes() as u64,
        );
        scrape.gauge(
            "connected",
            "Whether the link to a controller is up",
            is_connected.into(),
        );
    }
    scrape.text()
}
