use super::orders;
use super::selection::Selection;
use crate::connect::Place;
use crate::exit::Exit;
use anyhow::Result;
use janitor_domain::act::action::Action;
use janitor_domain::act::request::{Include, Request};
use janitor_domain::text::units::Span;

const EXAMPLES: &str = "\
Examples:
  janitorctl reclaim node7 --gpu 0
  janitorctl reclaim node7 --unpin
  janitorctl reclaim 'node[01-08]' --user alice --include idle --reason 'asked for in chat'
  janitorctl reclaim --all --dry-run
  janitorctl --local reclaim --pid 1588 --force";

janitor_domain::words! {
    Also as "thing to include" {
        Suspect = "suspect",
        Stopped = "stopped",
        Idle = "idle",
        Busy = "busy",
        Stalled = "stalled",
    }
}

impl Also {
    fn include(self) -> Option<Include> {
        match self {
            Self::Suspect => Some(Include::Suspect),
            Self::Stopped => Some(Include::Stopped),
            Self::Idle => Some(Include::Idle),
            Self::Busy => Some(Include::Busy),
            Self::Stalled => None,
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Also take these: suspect, stopped, idle, busy, stalled
    #[arg(long, value_delimiter = ',', value_name = "WHAT")]
    include: Vec<Also>,
    /// Override keeps and exemptions and, with --pid, any verdict but system, busy or not
    #[arg(long)]
    force: bool,
    /// Also unpin the heirs that are spared, so that their memory comes back and they run on
    #[arg(long, conflicts_with = "reset")]
    unpin: bool,
    /// Then reset the GPU, if memory is still held
    #[arg(long, requires = "gpu")]
    reset: bool,
    /// The time between TERM and KILL
    #[arg(long, default_value_t = janitor_domain::act::request::DEFAULT_GRACE, value_name = "TIME")]
    grace: Span,
    #[command(flatten)]
    consent: orders::Consent,
}

pub async fn run(place: &Place, arguments: Arguments) -> Result<Exit> {
    let consent = arguments.consent;
    let request = Request {
        action: if arguments.reset {
            Action::ReclaimThenReset
        } else {
            Action::Reclaim
        },
        include: arguments
            .include
            .iter()
            .filter_map(|it| it.include())
            .collect(),
        include_stalled: arguments.include.contains(&Also::Stalled),
        force: arguments.force,
        unpin: arguments.unpin,
        grace_ms: Some(arguments.grace.0),
        reason: consent.reason.clone(),
        ..arguments.selection.request(place).await?
    };
    super::freeing::run(place, request, consent).await
}
