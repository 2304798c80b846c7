//! One GPU's memory over time, stacked by holding. Each column shows its time's mean.

mod bands;
mod palette;
mod pieces;

pub use palette::Palette;

use bands::Band;
use janitor_domain::record::history::NodeGap;
use janitor_domain::report::Gpu;
use janitor_domain::report::holding::{Condition, Holding};
use janitor_domain::text::moment::{Clock, Period};
use jiff::Timestamp;
use pieces::{Kind, Piece};
use std::collections::BTreeMap;

pub const COLUMNS: usize = 480;
/// Of each kind. The smaller ones are added up, so that the page stays small.
const MOST_PIECES: usize = 200;
/// Of the plot's height. A lower piece is less than a pixel.
const LEAST_IN_LEGEND: f64 = 0.005;
const MOST_NAMED_ORPHANS: usize = 2;

/// One node's history in a period.
pub struct Record {
    pub holdings: Vec<Holding>,
    pub conditions: Vec<Condition>,
    pub gaps: Vec<NodeGap>,
    pub absences: Vec<NodeGap>,
    /// What ended earlier has been dropped.
    pub kept_since: Timestamp,
}

pub struct Plot {
    pub layers: Vec<Layer>,
    pub bands: Vec<Band>,
    /// Each class with its label.
    pub legend: Vec<(String, String)>,
    /// `None` if there is nothing to measure the height by.
    pub top_bytes: Option<u64>,
}

pub struct Layer {
    pub class: String,
    pub tip: String,
    /// In a box that is `COLUMNS` wide and 100 high.
    pub outline: String,
}

impl Plot {
    pub fn new(gpu: &Gpu, record: &Record, period: Period, palette: &mut Palette) -> Self {
        let pieces = in_stacking_order(pieces::of(gpu, record, period));
        let peak = Piece::sum(&pieces).map(|all| all.bytes.into_iter().fold(1.0, f64::max) as u64);
        let (top_bytes, bands) = (gpu.total_bytes.max(peak), bands::of(gpu, record, period));

        let (mut floor, mut layers, mut legend) = (vec![100.0; COLUMNS], Vec::new(), Vec::new());
        for (piece, (class, label)) in pieces.iter().zip(looks(&pieces, palette)) {
            layers.push(Layer {
                class: class.clone(),
                tip: piece.tip.clone(),
                outline: stack(piece, &mut floor, top_bytes.unwrap_or(1)),
            });
            let least = top_bytes.unwrap_or(0) as f64 * LEAST_IN_LEGEND;
            if piece.bytes.iter().any(|bytes| *bytes >= least) {
                legend.push((class, label));
            }
        }
        legend.extend(
            bands
                .iter()
                .map(|band| (band.class.to_owned(), band.label.to_owned())),
        );
        let mut seen = std::collections::BTreeSet::new();
        legend.retain(|entry| seen.insert(entry.clone()));
        Self {
            layers,
            bands,
            legend,
            top_bytes,
        }
    }
}

/// From 0 at the period's start to 1 at its end.
fn position(at: Timestamp, period: Period) -> f64 {
    let length = period.to.duration_since(period.from);
    at.duration_since(period.from)
        .div_duration_f64(length)
        .clamp(0.0, 1.0)
}

/// The labels of the two ends, and of the three grid lines between them.
pub fn times(period: Period, clock: &Clock) -> Vec<String> {
    let length = period.to.duration_since(period.from);
    let format = if clock.now.duration_since(period.from).as_hours() > 24 {
        "%b %d %H:%M"
    } else {
        "%H:%M %Z"
    };
    let at = |quarter| (period.from + length / 4 * quarter).to_zoned_datetime(clock.zone.clone());
    (0..=4)
        .map(|quarter| at(quarter).strftime(format).to_string())
        .collect()
}

/// By kind, and within a kind the owner's command that held the most comes first.
fn in_stacking_order(mut all: Vec<Piece>) -> Vec<Piece> {
    let mut areas: BTreeMap<String, f64> = BTreeMap::new();
    for piece in &all {
        *areas.entry(piece.label.clone()).or_default() += piece.area();
    }
    let mut stack = Vec::new();
    for kind in [Kind::Holder, Kind::Orphan, Kind::Unexplained] {
        let mut some: Vec<_> = all.extract_if(.., |piece| piece.kind == kind).collect();
        some.sort_by_cached_key(|piece| std::cmp::Reverse(piece.area() as u64));
        let smallest = some.split_off(MOST_PIECES.min(some.len()));
        some.sort_by(|a, b| {
            areas[&b.label]
                .total_cmp(&areas[&a.label])
                .then_with(|| a.label.cmp(&b.label))
        });
        stack.extend(some.into_iter().chain(Piece::sum(&smallest)));
    }
    stack
}

/// Each piece's class, and its line in the legend, which has room for only the largest.
fn looks(pieces: &[Piece], palette: &mut Palette) -> Vec<(String, String)> {
    let labels = |kind| {
        let named = pieces
            .iter()
            .filter(|it| it.kind == kind && !it.label.is_empty());
        let mut labels: Vec<_> = named.map(|piece| piece.label.as_str()).collect();
        labels.dedup();
        labels
    };
    let (colours, mut orphans) = (palette.colours(&labels(Kind::Holder)), labels(Kind::Orphan));
    orphans.truncate(MOST_NAMED_ORPHANS);
    let look = |piece: &Piece| {
        let label = piece.label.as_str();
        let (class, label) = match (piece.kind, colours.get(label)) {
            (Kind::Holder, Some(colour)) => (format!("holder{colour}"), label),
            (Kind::Holder, None) => (
                "others".to_owned(),
                "others, named in the tips and the table",
            ),
            (Kind::Orphan, _) if orphans.contains(&label) => ("orphan".to_owned(), label),
            (Kind::Orphan, _) => ("orphan".to_owned(), "other orphans"),
            (Kind::Unexplained, _) => ("unexplained".to_owned(), "unexplained"),
        };
        (class, label.to_owned())
    };
    pieces.iter().map(look).collect()
}

/// Puts a piece on the floor, which rises by it, and returns its outline. The top of the plot is at 0.
fn stack(piece: &Piece, floor: &mut [f64], top_bytes: u64) -> String {
    let floor = &mut floor[piece.first_column..][..piece.bytes.len()];
    let lower = corners(piece.first_column, floor);
    for (y, bytes) in floor.iter_mut().zip(&piece.bytes) {
        *y -= 100.0 * bytes / top_bytes as f64;
    }
    let mut outline = corners(piece.first_column, floor);
    outline.extend(lower.into_iter().rev());
    outline.join(" ")
}

/// The corners of a stepped line, without the points between them.
fn corners(mut x: usize, heights: &[f64]) -> Vec<String> {
    let mut points = Vec::new();
    for run in heights.chunk_by(|a, b| (a - b).abs() < 0.005) {
        points.extend([x, x + run.len()].map(|x| format!("{x},{:.2}", run[0])));
        x += run.len();
    }
    points
}
