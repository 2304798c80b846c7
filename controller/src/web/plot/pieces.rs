//! Turns a GPU's history into the pieces that a plot stacks, each with its tip.

use super::{COLUMNS, Record, position};
use crate::web::history::end_in_words;
use crate::web::page;
use janitor_domain::report::holding::{Condition, ConditionKind, Holding};
use janitor_domain::report::{Gpu, Verdict};
use janitor_domain::text;
use janitor_domain::text::moment::Period;
use janitor_domain::text::units::size_or_unknown;
use jiff::Timestamp;

/// From the bottom of the stack to its top.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Holder,
    Orphan,
    Unexplained,
}

/// A holding, its time as an orphan, or a time of unexplained memory.
pub struct Piece {
    pub kind: Kind,
    /// The same for all runs of one owner's command.
    pub label: String,
    pub tip: String,
    pub first_column: usize,
    /// The mean of each column from the first on.
    pub bytes: Vec<f64>,
}

impl Piece {
    pub fn area(&self) -> f64 {
        self.bytes.iter().sum()
    }

    /// Of many pieces that are not drawn apart.
    pub fn sum(pieces: &[Piece]) -> Option<Self> {
        let mut bytes = vec![0.0; COLUMNS];
        for piece in pieces {
            let columns = bytes[piece.first_column..].iter_mut().zip(&piece.bytes);
            columns.for_each(|(sum, more)| *sum += more);
        }
        pieces.first().map(|first| Self {
            kind: first.kind,
            label: String::new(),
            tip: format!(
                "{} more, each too small to draw: see this GPU's history",
                pieces.len()
            ),
            first_column: 0,
            bytes,
        })
    }
}

/// Only those that have memory within the period.
pub fn of(gpu: &Gpu, record: &Record, period: Period) -> Vec<Piece> {
    let holdings = record.holdings.iter().filter(|it| it.uuid == gpu.uuid);
    let held = holdings.flat_map(|it| {
        [Kind::Holder, Kind::Orphan].map(|kind| of_holding(it, kind, record, period))
    });
    let unexplained = record
        .conditions
        .iter()
        .filter(|it| it.kind == ConditionKind::Unexplained);
    let unexplained = unexplained.filter(|it| it.uuid.as_ref() == Some(&gpu.uuid));
    let unexplained = unexplained.map(|it| of_unexplained(it, record, period));
    held.chain(unexplained).flatten().collect()
}

fn of_holding(holding: &Holding, kind: Kind, record: &Record, period: Period) -> Option<Piece> {
    let sizes = holding.segments.iter().map(|segment| {
        let is_drawn = (segment.verdict == Verdict::Orphan) == (kind == Kind::Orphan);
        (
            segment.started_at,
            segment.bytes.filter(|_| is_drawn).unwrap_or(0),
        )
    });
    let (first_column, bytes) = columns(sizes.collect(), holding.ended_at, period)?;
    let whose = format!(
        "{}{}",
        if kind == Kind::Orphan {
            "orphan of "
        } else {
            ""
        },
        holding.owner
    );
    let end = end_in_words(holding.ended_at, &holding.node, &record.gaps);
    let lines = [
        Some(format!("{whose}: {}", text::line(&holding.command, 120))),
        holding.job_label().map(|job| format!("job {job}")),
        Some(format!(
            "up to {}, {}",
            size_or_unknown(holding.peak_bytes),
            holding.verdicts()
        )),
        Some(format!("{} to {end}", page::time(&holding.started_at))),
        holding.how_it_ended(),
    ];
    Some(Piece {
        kind,
        label: format!("{whose}: {}", text::line(&holding.command, 40)),
        tip: lines.into_iter().flatten().collect::<Vec<_>>().join("\n"),
        first_column,
        bytes,
    })
}

fn of_unexplained(condition: &Condition, record: &Record, period: Period) -> Option<Piece> {
    let sizes = condition
        .sizes
        .iter()
        .map(|size| (size.started_at, size.bytes));
    let (first_column, bytes) = columns(sizes.collect(), condition.ended_at, period)?;
    Some(Piece {
        kind: Kind::Unexplained,
        label: "unexplained".to_owned(),
        tip: format!(
            "unexplained: {}\nup to {}\n{} to {}",
            condition.kind.meaning(),
            size_or_unknown(condition.peak_bytes),
            page::time(&condition.started_at),
            end_in_words(condition.ended_at, &condition.node, &record.gaps)
        ),
        first_column,
        bytes,
    })
}

/// The first column that has any memory, and the means from there on. Each size lasts until the next starts.
fn columns(
    sizes: Vec<(Timestamp, u64)>,
    end: Option<Timestamp>,
    period: Period,
) -> Option<(usize, Vec<f64>)> {
    let x = |at| position(at, period) * COLUMNS as f64;
    let end = x(end.unwrap_or(period.to));
    let ends = sizes
        .iter()
        .skip(1)
        .map(|(next, _)| x(*next).min(end))
        .chain([end]);
    let mut means = [0.0; COLUMNS];
    for ((start, bytes), to) in sizes.iter().zip(ends) {
        let from = x(*start);
        for (column, mean) in means
            .iter_mut()
            .enumerate()
            .take(to.ceil() as usize)
            .skip(from as usize)
        {
            *mean +=
                *bytes as f64 * (to.min(column as f64 + 1.0) - from.max(column as f64)).max(0.0);
        }
    }
    let first = means.iter().position(|mean| *mean > 0.0)?;
    let last = means.iter().rposition(|mean| *mean > 0.0)?;
    Some((first, means[first..=last].to_vec()))
}
