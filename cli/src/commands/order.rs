use crate::connect::Place;
use crate::exit::Exit;
use crate::show;
use crate::show::list::{aligned, say_wrapped};
use anyhow::Context;
use janitor_domain::act::outcome::Outcome;
use janitor_domain::record::history::AuditEntry;
use janitor_domain::report::Group;
use janitor_domain::text::units::size_or_unknown;
use janitor_proto::v1;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  janitorctl order 41")]
pub struct Arguments {
    /// From `audit` or `history`
    id: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(place: &Place, Arguments { id, json }: Arguments) -> anyhow::Result<Exit> {
    let query = v1::Query {
        order: Some(id.into()),
        after_id: Some(0),
        ..Default::default()
    };
    let entries = place.audit(query).await?;
    let order = entries
        .first()
        .with_context(|| format!("there is no order {id}: see `janitorctl audit`"))?;
    let (ended_at, outcome) = entries
        .iter()
        .find_map(|entry| Some((entry.at, entry.outcome.as_ref()?)))
        .unzip();
    if json {
        let AuditEntry {
            at,
            by,
            action,
            node,
            reason,
            groups,
            ..
        } = order;
        say!(
            "{:#}",
            serde_json::json!({ "id": id, "at": at, "by": by, "action": action, "node": node, "reason": reason,
            "groups": groups, "ended_at": ended_at, "outcome": outcome })
        );
        return Ok(Exit::Done);
    }
    let node = order.node.as_deref().unwrap_or_default();
    say_wrapped(&format!("order {id}: {} on {node}", order.action));
    say_wrapped(&format!("by {} at {}", order.by, show::time(order.at)));
    match order.reason.as_str() {
        "" => say!("reason: none was given"),
        reason => say_wrapped(&format!("reason: {reason}")),
    }
    say!("");
    order
        .groups
        .iter()
        .for_each(|group| describe(group, outcome));
    match ended_at.zip(outcome) {
        Some((at, outcome)) => {
            say_wrapped(&format!(
                "outcome at {}: {}",
                show::time(at),
                outcome.summary()
            ));
            outcome
                .notes
                .iter()
                .for_each(|note| say_wrapped(&format!("  {note}")));
        }
        None => say!("it has no outcome yet"),
    }
    Ok(Exit::Done)
}

fn describe(group: &Group, outcome: Option<&Outcome>) {
    let memory = group
        .parked
        .as_ref()
        .map_or(&group.memory, |parked| &parked.memory);
    let shares: Vec<_> = memory
        .iter()
        .map(|it| format!(", {} on GPU {}", size_or_unknown(it.bytes), it.gpu))
        .collect();
    let job = group
        .job_label()
        .map_or(String::new(), |job| format!(", job {job}"));
    let standing = show::standing(group);
    say_wrapped(&format!(
        "{standing}: {}{job}{}",
        group.owner,
        shares.concat()
    ));
    group
        .evidence
        .iter()
        .for_each(|sentence| say_wrapped(&format!("  {sentence}")));
    let fate = |pid| {
        outcome
            .iter()
            .flat_map(|it| &it.processes)
            .find(|it| it.pid == pid)
            .map_or("-", |it| it.fate.word())
    };
    let rows = group.processes.iter().map(|it| {
        [
            it.pid.to_string(),
            it.user.clone(),
            fate(it.pid).to_owned(),
            it.command.clone(),
        ]
    });
    aligned(rows)
        .iter()
        .for_each(|line| say_wrapped(&format!("    {line}")));
    say!("");
}
