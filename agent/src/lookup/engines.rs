//! Asks Docker or Podman about one container.

use super::reply::{Reply, State};
use crate::host::{runner, view};
use anyhow::Result;
use janitor_domain::observe::container::Placement;
use janitor_domain::text;
use std::collections::BTreeMap;
use std::time::Duration;

pub async fn ask(container: Placement) -> Result<Option<Reply>> {
    let asked_at_ms = view::uptime_ms();
    let output = inspect(&container, "[{{json .Name}}, {{json .State.Status}}]").await?;
    let complaint = output.stderr.to_lowercase();
    if ["no such object", "no such container"]
        .iter()
        .any(|it| complaint.contains(it))
    {
        // Each rootless user has an engine of their own.
        return Ok(Some(Reply::new(
            container.kind.word(),
            asked_at_ms,
            State::Absent { would_know: false },
        )));
    }
    let (name, status): (String, String) = serde_json::from_str(&output.stdout)?;
    let state = match &*status {
        "exited" | "dead" => State::Exited,
        _ => State::NotOver,
    };
    Ok(Some(Reply {
        name: Some(text::line(name.trim_start_matches('/'), 253)),
        ..Reply::new(container.kind.word(), asked_at_ms, state)
    }))
}

pub async fn label(container: Placement, label: String) -> Result<Option<String>> {
    let output = inspect(&container, "{{json .Config.Labels}}").await?;
    let labels: Option<BTreeMap<String, String>> = serde_json::from_str(&output.stdout)?;
    Ok(labels
        .unwrap_or_default()
        .remove(&label)
        .filter(|owner| !owner.is_empty()))
}

async fn inspect(container: &Placement, format: &str) -> Result<runner::Output> {
    let mut inspect = runner::command(container.kind.word());
    inspect.args(["inspect", "--format", format, &container.job_id]);
    runner::run(&mut inspect, Duration::from_secs(10)).await
}
