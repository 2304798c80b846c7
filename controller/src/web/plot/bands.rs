//! The times in which a GPU's memory is not known. They are hatched, so that none passes for an empty GPU.

use super::{Record, position};
use crate::web::page;
use janitor_domain::report::Gpu;
use janitor_domain::report::holding::ConditionKind;
use janitor_domain::text::moment::Period;
use jiff::Timestamp;

/// In per cent of the plot, so that even a moment shows.
const LEAST_WIDTH: f64 = 0.2;

pub struct Band {
    pub class: &'static str,
    pub label: &'static str,
    pub tip: String,
    /// Both in per cent of the plot's width.
    pub from: f64,
    pub width: f64,
}

impl Band {
    /// Holdings last through a gap, but nobody saw them, so a gap hides them. Other bands lie behind.
    pub fn is_in_front(&self) -> bool {
        self.class == "gap"
    }
}

/// A class, a label, a start, and an end unless it goes on.
type Time = (&'static str, &'static str, Timestamp, Option<Timestamp>);

/// Where two overlap, the later one is drawn on top.
pub fn of(gpu: &Gpu, record: &Record, period: Period) -> Vec<Band> {
    let mut times = vec![(
        "absent",
        "no longer kept",
        period.from,
        Some(record.kept_since),
    )];
    times.extend(
        record
            .absences
            .iter()
            .map(|it| ("absent", "not in the fleet", it.started_at, it.ended_at)),
    );
    for condition in &record.conditions {
        let label = match condition.kind {
            ConditionKind::Unexplained => continue,
            ConditionKind::Maintenance => "maintenance",
            ConditionKind::NoFigures => "no figures",
        };
        if condition.uuid.as_ref().is_none_or(|uuid| *uuid == gpu.uuid) {
            times.push((
                condition.kind.word(),
                label,
                condition.started_at,
                condition.ended_at,
            ));
        }
    }
    times.extend(
        record
            .gaps
            .iter()
            .map(|it| ("gap", "not watched", it.started_at, it.ended_at)),
    );
    let is_new = |(.., start, _): &Time| {
        let mut known = times.iter();
        !known.any(|(.., from, to)| from <= start && to.is_none_or(|to| *start < to))
    };
    let unsized_times = unsized_holders(gpu, record).filter(is_new);
    let all = unsized_times.chain(times.iter().copied());
    all.filter_map(|time| band(time, period)).collect()
}

/// The times in which a holder was known, and its size was not.
fn unsized_holders(gpu: &Gpu, record: &Record) -> impl Iterator<Item = Time> {
    let holdings = record
        .holdings
        .iter()
        .filter(|holding| holding.uuid == gpu.uuid);
    holdings.flat_map(|holding| {
        let ends = holding
            .segments
            .iter()
            .skip(1)
            .map(|next| Some(next.started_at));
        let segments = holding.segments.iter().zip(ends.chain([holding.ended_at]));
        segments
            .filter(|(segment, _)| segment.bytes.is_none())
            .map(|(segment, end)| ("no-figures", "size unknown", segment.started_at, end))
    })
}

fn band((class, label, start, end): Time, period: Period) -> Option<Band> {
    let [from, to] = [start, end.unwrap_or(period.to)].map(|at| 100.0 * position(at, period));
    let (width, end) = (
        (to - from).max(LEAST_WIDTH),
        end.as_ref().map_or("now".to_owned(), page::time),
    );
    (from < to).then(|| Band {
        class,
        label,
        tip: format!("{label}\n{} to {end}", page::time(&start)),
        from: from.min(100.0 - width),
        width,
    })
}
