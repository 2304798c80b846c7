//! A readiness probe: whether the running agent answers, and can see a GPU.

use anyhow::{Context, Result, bail};
use janitor_domain::record::concern::blindness;
use janitor_domain::report::Node;
use janitor_proto::{Wire, v1};
use std::path::Path;

/// One broken GPU among several leaves the agent ready, since it still serves the others.
pub async fn check(socket: &Path) -> Result<()> {
    let address = format!("unix://{}", std::path::absolute(socket)?.display());
    let mut agent = v1::control_client::ControlClient::connect(address)
        .await
        .with_context(|| format!("no agent answers on {}", socket.display()))?;
    let request = v1::ListRequest {
        at_once: true,
        verdicts: vec![v1::Verdict::System as i32],
        ..Default::default()
    };
    let answer = agent.list(request).await?.into_inner().message().await?;
    let node = Node::from_wire(answer)?;
    let sees_a_gpu = node
        .report
        .gpus
        .iter()
        .any(|gpu| gpu.problem.is_none() && gpu.used_bytes.is_some());
    match blindness(&node).filter(|_| !sees_a_gpu) {
        Some(why) => bail!("the agent sees no GPU: {why}"),
        None => Ok(()),
    }
}
