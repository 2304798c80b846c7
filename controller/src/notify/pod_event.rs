//! Writes a notice as an Event on its pod, where `kubectl describe` shows it.

use super::failure::Failure;
use super::letter::Letter;
use crate::kubernetes::{Cluster, is_name};
use janitor_domain::observe::container::Pod;
use janitor_domain::record::notice::Kind;
use janitor_domain::text;
use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::json;

pub async fn send(cluster: &Cluster, letter: &Letter) -> Result<(), Failure> {
    let notice = &letter.notice;
    let pod = notice
        .pod
        .as_ref()
        .filter(|pod| is_name(&pod.namespace) && is_name(&pod.name));
    let Some(Pod {
        namespace,
        name,
        uid,
    }) = pod
    else {
        return Err(Failure::NoSuchRecipient(
            "no pod can have this name".to_owned(),
        ));
    };
    let (reason, severity) = match notice.kind {
        Kind::Warn => ("GPUReclaimPending", "Warning"),
        Kind::Outcome => ("GPUMemoryReclaimed", "Warning"),
        Kind::Parking => ("GPUMemoryParked", "Normal"),
        _ => ("GPUMemoryNotice", "Warning"),
    };
    let now = format!("{:.0}", Timestamp::now());
    let event = json!({
        // The same on every try, so that a repeat is refused.
        "metadata": { "name": format!("gpu-janitor.{}.{}", letter.id, letter.digest) },
        "involvedObject": { "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid },
        "type": severity,
        "reason": reason,
        "message": text::line(&letter.lines.join(". "), 2000),
        "source": { "component": "gpu-janitor", "host": notice.node },
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let path = format!("namespaces/{namespace}/events");
    match cluster.api()?.create(&path, event).await? {
        Ok(()) => Ok(()),
        Err(it) if it.status == StatusCode::CONFLICT => Ok(()),
        // The namespace has gone, is going, or is another cluster's.
        Err(it)
            if it.status == StatusCode::NOT_FOUND || it.message.contains("being terminated") =>
        {
            Err(Failure::NoSuchRecipient(it.to_string()))
        }
        Err(refused) => Err(refused.into()),
    }
}
