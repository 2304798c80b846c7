//! A notice as it goes out at this moment. One that has waited in the queue must not pass for news.

use crate::config::Config;
use crate::store::notices::Delivery;
use janitor_domain::policy::warning::Channel;
use janitor_domain::record::notice::{Kind, Notice};
use janitor_domain::text::units::Span;
use jiff::{SignedDuration, Timestamp};

const LATE_AFTER: SignedDuration = SignedDuration::from_secs(60);

pub struct Letter {
    /// The same on every try, so that a receiver can drop a repeat. So is `digest`.
    pub id: i64,
    pub digest: String,
    pub notice: Notice,
    pub lines: Vec<String>,
    pub is_late: bool,
}

impl Letter {
    pub fn new(config: &Config, id: i64, notice: &Notice) -> Self {
        Self {
            id,
            digest: janitor_proto::secret::short_digest(&format!("{notice:?}")),
            notice: notice.clone(),
            lines: config.lines_of(notice),
            is_late: false,
        }
    }

    /// `None` for a warning that could only mislead by now.
    pub fn of_delivery(config: &Config, channel: &str, delivery: &Delivery) -> Option<Self> {
        let (notice, now) = (&delivery.body.0, delivery.now.0);
        let queued = Self::new(config, delivery.id, notice);
        let is_overdue = notice.kind == Kind::Warn && now > notice.when;
        let has_waited = now.duration_since(delivery.created_at.0) > LATE_AFTER;
        if delivery.job_has_gone && (is_overdue || has_waited) {
            return None;
        }
        let is_this = |it: &Channel| channel.starts_with(it.word());
        let awaited = delivery
            .warning
            .as_ref()
            .filter(|it| it.waits_for.iter().any(is_this));
        if let Some(warning) = awaited.filter(|_| !delivery.period_has_begun) {
            // The rule has waited for this very letter, so the owner has the whole period from now.
            let when = now
                .checked_add(Span(warning.warn_ms).duration())
                .unwrap_or(now);
            let Self { notice, lines, .. } = Self::new(
                config,
                delivery.id,
                &Notice {
                    when,
                    ..notice.clone()
                },
            );
            return Some(Self {
                notice,
                lines,
                ..queued
            });
        }
        Some(match is_overdue || has_waited {
            true => queued.marked_late(delivery.created_at.0, is_overdue),
            false => queued,
        })
    }

    fn marked_late(mut self, written_at: Timestamp, is_overdue: bool) -> Self {
        let deadline = if is_overdue {
            ", and its deadline has passed"
        } else {
            ""
        };
        self.lines[0].insert_str(0, "[late] ");
        self.lines.insert(1, format!("Late: this was written at {written_at:.0} and could not be delivered until now{deadline}"));
        Self {
            is_late: true,
            ..self
        }
    }
}
