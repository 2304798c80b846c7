//! A keep that is ordered from afar. It touches no process, so no verdict or exemption stands in its way.

use super::request::Request;
use super::rules::ActionRules;
use crate::report::Group;
use crate::text::units::Span;

pub(super) struct Keep;

impl ActionRules for Keep {
    fn check(&self, request: &Request) -> Result<(), String> {
        if request.pids.is_empty() {
            return Err("name a pid of the job to keep".to_owned());
        }
        Ok(())
    }

    fn concerns(&self, _: &Group) -> bool {
        true
    }

    fn summary(&self, targets: &str, _: &str) -> String {
        format!("keep {targets}")
    }
}

/// Adds the keep's length to the order's line in the audit log.
pub(super) fn with_length(summary: &str, keep_ms: u64) -> String {
    match keep_ms {
        0 => format!("no longer {summary}"),
        _ => format!("{summary} for {}", Span(keep_ms)),
    }
}
