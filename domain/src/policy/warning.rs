//! How long a warning has stood, which for some rules begins only when it has been delivered.

pub use super::values::Channel;

use super::Rule;
use super::decision::{Past, Step};
use crate::text::units::Span;

/// A warning that is this much overdue is given again before anything is killed.
const STALE_AFTER: Span = Span::hours(1);

impl Channel {
    /// The record that a warning went out by it.
    pub fn step(self) -> Step {
        match self {
            Self::Mail => Step::Mailed,
            Self::Webhook => Step::Posted,
        }
    }
}

pub enum Warning {
    /// There is none that still counts.
    Needed,
    Undelivered,
    Stands {
        left_ms: u64,
    },
}

/// The rule's last warning, unless a keep has come since.
pub fn last<'a>(past: &[&'a Past], rule: &Rule) -> Option<&'a Past> {
    let steps = past
        .iter()
        .filter(|past| past.rule == rule.name && matches!(past.step, Step::Warn | Step::Kept));
    steps
        .max_by_key(|past| (past.at, past.step))
        .copied()
        .filter(|past| past.step == Step::Warn)
}

/// `observed_ms` is the node's clock, and `waited_ms` how long the group has been as the rule wants it.
pub fn state(past: &[&Past], rule: &Rule, observed_ms: u64, waited_ms: u64) -> Warning {
    let age = |step: &Past| observed_ms.saturating_sub(step.observed_ms);
    // A warning stands only while the wait that led to it is unbroken.
    let Some(warning) = last(past, rule).filter(|it| waited_ms >= rule.after.0 + age(it)) else {
        return Warning::Needed;
    };
    let period = rule.warn.unwrap_or_default().0.max(warning.warn_ms);
    let is_its_delivery = |it: &&&Past| {
        it.rule == rule.name
            && it.at >= warning.at
            && rule.wait_for_delivery.iter().any(|by| by.step() == it.step)
    };
    let start = match rule.wait_for_delivery.is_empty() {
        true => Some(warning),
        false => past
            .iter()
            .filter(is_its_delivery)
            .min_by_key(|it| it.at)
            .copied(),
    };
    match start {
        _ if age(start.unwrap_or(warning)) > period + STALE_AFTER.0 => Warning::Needed,
        None => Warning::Undelivered,
        Some(start) => Warning::Stands {
            left_ms: period.saturating_sub(age(start)),
        },
    }
}
