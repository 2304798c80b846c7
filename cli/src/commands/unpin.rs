use super::orders::Consent;
use super::selection::Selection;
use crate::connect::Place;
use crate::exit::Exit;
use anyhow::Result;
use janitor_domain::act::action::Action;
use janitor_domain::act::request::Request;

const EXAMPLES: &str = "\
A dead job's forked children keep its GPU memory pinned, and cannot use it. This stops each for a
moment, and replaces its GPU descriptors. It then runs on.

Examples:
  janitorctl unpin node7 --gpu 0
  janitorctl unpin --all --dry-run
  janitorctl --local unpin --pid 1588";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Override keeps and exemptions, and let a write that is stuck return early
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(place: &Place, arguments: Arguments) -> Result<Exit> {
    let request = Request {
        action: Action::Unpin,
        force: arguments.force,
        reason: arguments.consent.reason.clone(),
        ..arguments.selection.request(place).await?
    };
    super::freeing::run(place, request, arguments.consent).await
}
