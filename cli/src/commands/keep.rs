use super::orders;
use crate::connect::Place;
use crate::exit::{BadUsage, Exit};
use crate::show;
use janitor_domain::act::{action::Action, request::Request};
use janitor_domain::observe::Pid;
use janitor_domain::report::Group;
use janitor_domain::text;
use janitor_domain::text::units::Span;
use janitor_proto::{Wire, v1};

const EXAMPLES: &str = "\
Examples:
  janitorctl keep 1588 --for 2h --reason 'debugging it'
  janitorctl keep 1588 --node node7 --for 0s";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Any process of the job
    pid: Pid,
    /// The job is on this node. It needs the role operator [default: this machine]
    #[arg(long)]
    node: Option<String>,
    /// How long. 0s ends a keep
    #[arg(long = "for", default_value = "8h", value_name = "TIME")]
    length: Span,
    /// Why, for the admins
    #[arg(
        long,
        default_value = "",
        hide_default_value = true,
        value_name = "TEXT"
    )]
    reason: String,
}

pub async fn run(
    place: &Place,
    Arguments {
        pid,
        node,
        length,
        reason,
    }: Arguments,
) -> anyhow::Result<Exit> {
    if let Some(node) = node {
        let request = Request {
            action: Action::Keep,
            nodes: vec![node],
            pids: vec![pid],
            keep_ms: length.0,
            reason,
            ..Request::default()
        };
        return through_the_controller(place, request).await;
    }
    let kept = place
        .owner()
        .await?
        .keep(v1::KeepRequest {
            pid,
            for_ms: length.0,
            reason,
        })
        .await?
        .into_inner();
    let group = Group::from_wire(kept.group)?;
    let pids = text::pids(group.pids());
    match &group.keep {
        Some(keep) => say!("keeping {pids} until {}", show::time(keep.until)),
        None => say!("not keeping {pids}"),
    }
    if kept.for_ms < length.0 {
        remark!("the policy allows at most {} at a time", Span(kept.for_ms));
    }
    Ok(if group.keep.is_none() && length.0 > 0 {
        Exit::Refused
    } else {
        Exit::Done
    })
}

async fn through_the_controller(place: &Place, request: Request) -> anyhow::Result<Exit> {
    if place.is_local() {
        let why =
            "--node needs a controller: run `janitorctl login`, or leave it out for this machine";
        return Err(BadUsage(why.to_owned()).into());
    }
    let asked_ms = request.keep_ms;
    let (control, plan) = orders::make_plan(place, request).await?;
    let spared = Vec::from_iter(plan.nodes.iter().flat_map(|node| &node.spared));
    for it in &spared {
        remark!("left {} as it is: {}", text::pids(it.group.pids()), it.why);
    }
    if let Some(capped) = plan.nodes.iter().find(|node| node.keep_ms < asked_ms) {
        remark!(
            "the policy allows at most {} at a time",
            Span(capped.keep_ms)
        );
        // An order for no time at all would end the keep that the job has.
        if capped.keep_ms == 0 {
            return Ok(Exit::Refused);
        }
    }
    let (exit, results) = orders::carry_out(place, control, &plan, true).await?;
    for result in results {
        let notes = result.outcome.map(|it| it.notes).unwrap_or_default();
        say!(
            "{}: {} (order {})",
            result.node,
            notes.join("; "),
            result.order
        );
    }
    Ok(if spared.is_empty() {
        exit
    } else {
        Exit::Refused
    })
}
