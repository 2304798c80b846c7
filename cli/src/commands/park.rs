use super::orders;
use crate::connect::Place;
use crate::exit::Exit;
use crate::show;
use crate::show::ask::confirm;
use anyhow::Result;
use janitor_domain::act::action::Action;
use janitor_domain::act::plan::NodePlan;
use janitor_domain::act::request::Request;
use janitor_domain::observe::Pid;

const EXAMPLES: &str = "\
Examples:
  janitorctl park node7 --pid 1529 --reason 'idle since Monday'
  janitorctl --local unpark --pid 1529
  janitorctl --local unpark --all          before the agent is stopped or removed";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Park {
    node: Option<String>,
    /// The process that has the GPU memory
    #[arg(long)]
    pid: Pid,
    /// Even if it is busy, kept or exempt
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: orders::Consent,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("which").args(["pid", "all"]).required(true))]
pub struct Unpark {
    node: Option<String>,
    /// A parked process; may be repeated
    #[arg(long, value_delimiter = ',')]
    pid: Vec<Pid>,
    /// Every parked process of the node
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    consent: orders::Consent,
}

pub async fn park(
    place: &Place,
    Park {
        node,
        pid,
        force,
        consent,
    }: Park,
) -> Result<Exit> {
    let request = Request {
        action: Action::Park,
        nodes: node.into_iter().collect(),
        pids: vec![pid],
        force,
        ..Request::default()
    };
    run(place, request, &consent, || {
        confirm(&format!("Park pid {pid}?"), consent.yes)
    })
    .await
}

/// It destroys nothing, so it does not ask.
pub async fn unpark(
    place: &Place,
    Unpark {
        node,
        pid,
        all: _,
        consent,
    }: Unpark,
) -> Result<Exit> {
    let request = Request {
        action: Action::Unpark,
        nodes: node.into_iter().collect(),
        pids: pid,
        ..Request::default()
    };
    run(place, request, &consent, || Ok(true)).await
}

async fn run(
    place: &Place,
    mut request: Request,
    consent: &orders::Consent,
    ask: impl Fn() -> Result<bool>,
) -> Result<Exit> {
    let (action, place) = (
        request.action,
        &super::own_jobs::route(place, &mut request).await?,
    );
    let (control, plan) = orders::make_plan(
        place,
        Request {
            reason: consent.reason.clone(),
            ..request
        },
    )
    .await?;
    let (has_work, spares) = (
        plan.nodes.iter().any(NodePlan::has_work),
        plan.nodes.iter().any(|node| !node.spared.is_empty()),
    );
    if !consent.json && (has_work || spares) {
        show::plan::print(&plan);
    }
    if !has_work {
        remark!(
            "{}",
            if spares {
                "nothing was done".to_owned()
            } else {
                format!("nothing to {action}")
            }
        );
    }
    let (exit, results) = match () {
        () if consent.dry_run => (Exit::Done, Vec::new()),
        () if has_work && !ask()? => (Exit::Refused, Vec::new()),
        () => orders::carry_out(place, control, &plan, consent.json).await?,
    };
    consent.print_json(&plan, &results);
    Ok(if exit == Exit::Done && spares {
        Exit::Refused
    } else {
        exit
    })
}
