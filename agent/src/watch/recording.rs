//! Records snapshots, and replays them through the judge, so that a wrong verdict can become a test.

use super::Depth;
use super::scanner::Scanner;
use crate::config::Config;
use anyhow::{Context, Result};
use janitor_domain::judge::lineage::Lineage;
use janitor_domain::judge::site::Site;
use janitor_domain::judge::{AgentState, assess};
use janitor_domain::observe::Snapshot;
use serde::{Deserialize, Serialize};
use std::{path::Path, time::Duration};

/// One line of a recording: the fields of a snapshot, and one more.
#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    snapshot: Snapshot,
    agent: AgentState,
}

#[derive(Deserialize)]
struct RestOfLine {
    #[serde(default)]
    agent: AgentState,
}

pub async fn record(config: &Config, agent: &AgentState, file: &Path, count: u32) -> Result<()> {
    let (mut scanner, mut lines) = (Scanner::for_one_command(config).witnessing(), Vec::new());
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    for _ in 0..count {
        ticks.tick().await;
        let scan = scanner.scan(Depth::Full, &|| agent.clone()).await;
        serde_json::to_writer(
            &mut lines,
            &Line {
                snapshot: scan.snapshot,
                agent: scan.agent,
            },
        )?;
        lines.push(b'\n');
        janitor_proto::private_file::write(file, &lines)?;
    }
    Ok(())
}

pub fn replay(site: &Site, file: &Path) -> Result<()> {
    let text =
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut lineage = Lineage::default();
    for (number, line) in (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
    {
        let place = || format!("{}, line {number}, is not a snapshot", file.display());
        let snapshot: Snapshot = serde_json::from_str(line).with_context(place)?;
        anyhow::ensure!(!snapshot.boot_id.is_empty(), place());
        let RestOfLine { agent } = serde_json::from_str(line).with_context(place)?;
        let judgement = assess(site, &lineage, &snapshot, &agent);
        lineage = judgement.lineage;
        janitor_program::output::line(&serde_json::to_string(&judgement.report)?)?;
    }
    Ok(())
}
