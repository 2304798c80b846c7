//! A list as a table, as CSV or as JSON.

pub use super::table::aligned;
use super::table::{Overflow, fitted, shortened, wrapped};
use anyhow::Result;
use clap::Args;
use janitor_domain::report::Verdict;
use janitor_domain::text::units::size_or_unknown;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

#[derive(Args, Clone, Copy, Default)]
pub struct Format {
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    pub json: bool,
    /// Print CSV, with exact bytes and times in UTC
    #[arg(long)]
    pub csv: bool,
}

/// A value that reads one way for people and another for programs.
pub enum Cell {
    Text(String),
    /// A table cuts it to this many characters.
    Long(String, usize),
    /// A table has the name, and CSV the id.
    Named {
        id: String,
        name: String,
    },
    Bytes(Option<u64>),
    Time(Option<Timestamp>),
    Hours(f64),
    Share(Option<f64>),
    Verdict(Verdict),
}

impl Cell {
    pub fn of(value: impl ToString) -> Self {
        Self::Text(value.to_string())
    }

    pub fn maybe(value: Option<impl ToString>) -> Self {
        Self::Text(value.map(|value| value.to_string()).unwrap_or_default())
    }

    pub fn many(
        values: impl IntoIterator<Item = impl ToString>,
        separator: &str,
        most: usize,
    ) -> Self {
        Self::Long(
            values
                .into_iter()
                .map(|value| value.to_string())
                .collect::<Vec<_>>()
                .join(separator),
            most,
        )
    }

    pub fn job(id: Option<impl ToString>, label: Option<String>) -> Self {
        let id = id.map(|id| id.to_string()).unwrap_or_default();
        match label.filter(|name| *name != id) {
            Some(name) => Self::Named { id, name },
            None => Self::Long(id, 24),
        }
    }

    fn for_people(self) -> String {
        let text = match self {
            Self::Text(text) => text,
            Self::Long(text, most) => shortened(&text, most),
            Self::Named { name, .. } => shortened(&name, 60),
            Self::Bytes(bytes) => size_or_unknown(bytes),
            Self::Time(at) => at.map(super::time).unwrap_or_default(),
            Self::Hours(hours) if hours > 0.0 && hours < 0.005 => "<0.01".to_owned(),
            Self::Hours(hours) => format!("{hours:.2}"),
            Self::Share(share) => janitor_domain::record::usage::percent(share),
            Self::Verdict(verdict) => super::bar::colour(verdict).apply_to(verdict).to_string(),
        };
        if text.is_empty() {
            "-".to_owned()
        } else {
            text
        }
    }

    fn for_csv(self) -> String {
        match self {
            // A spreadsheet would run a command line that begins like a formula.
            Self::Text(text) | Self::Long(text, _)
                if text.trim_start().starts_with(['=', '+', '-', '@']) =>
            {
                format!("'{text}")
            }
            Self::Text(text) | Self::Long(text, _) | Self::Named { id: text, .. } => text,
            Self::Bytes(bytes) => bytes.map(|bytes| bytes.to_string()).unwrap_or_default(),
            Self::Time(at) => at.map(|at| format!("{at:.3}")).unwrap_or_default(),
            Self::Hours(hours) => format!("{hours:.6}"),
            Self::Share(share) => share.map(|share| format!("{share:.6}")).unwrap_or_default(),
            Self::Verdict(verdict) => verdict.to_string(),
        }
    }
}

impl Format {
    pub fn is_table(self) -> bool {
        !self.json && !self.csv
    }

    /// JSON is `{name: items}`. A column that ends in `_bytes` or `_at` drops that ending in a table.
    pub fn print<T: Serialize, const N: usize>(
        self,
        name: &str,
        items: &[T],
        columns: [&str; N],
        rows: impl Iterator<Item = [Cell; N]>,
    ) -> Result<()> {
        let mut list = self.begin(name, columns)?;
        list.add(items, rows)?;
        list.end(json!({}));
        Ok(())
    }

    pub fn begin<const N: usize>(self, name: &str, columns: [&str; N]) -> Result<List<N>> {
        let in_csv = columns.map(|column| !NOT_IN_CSV.contains(&column));
        let opening = if self.json {
            format!("{{\n  {name:?}: [")
        } else {
            csv_lines([columns.map(Cell::of)].into_iter(), in_csv)?
        };
        Ok(List {
            format: self,
            opening,
            has_items: false,
            table: vec![columns.map(heading)],
            spare: Vec::new(),
            overflow: Overflow::Cut,
            in_csv,
        })
    }
}

/// Scripts count a CSV's columns, so those that a released list has gained are only in its table and its JSON.
const NOT_IN_CSV: [&str; 2] = ["parked_gib_hours", "rights"];

/// JSON and CSV go out as they come, so a list of any size takes little memory.
pub struct List<const N: usize> {
    format: Format,
    /// Held back, so that a failure before the first row leaves the output empty.
    opening: String,
    has_items: bool,
    table: Vec<[String; N]>,
    spare: Vec<String>,
    overflow: Overflow,
    in_csv: [bool; N],
}

fn heading(column: &str) -> String {
    column
        .trim_end_matches("_bytes")
        .trim_end_matches("_at")
        .replace('_', " ")
        .to_uppercase()
}

impl<const N: usize> List<N> {
    /// The columns that a narrow terminal may leave out, in that order.
    pub fn may_hide(&mut self, columns: &[&str]) {
        self.spare = columns.iter().copied().map(heading).collect();
    }

    /// A narrow terminal then continues the last column on further lines, and does not cut it.
    pub fn wrap_last_column(&mut self) {
        self.overflow = Overflow::Wrap;
    }

    pub fn add<T: Serialize>(
        &mut self,
        items: &[T],
        rows: impl Iterator<Item = [Cell; N]>,
    ) -> Result<()> {
        let mut text = std::mem::take(&mut self.opening);
        if self.format.json {
            for item in items {
                text += if std::mem::replace(&mut self.has_items, true) {
                    ",\n    "
                } else {
                    "\n    "
                };
                text += &serde_json::to_string_pretty(item)?.replace('\n', "\n    ");
            }
        } else if self.format.csv {
            text += &csv_lines(rows, self.in_csv)?;
        } else {
            self.table.extend(rows.map(|row| row.map(Cell::for_people)));
            return Ok(());
        }
        super::write(&text);
        Ok(())
    }

    /// `more` is an object whose fields follow the list in JSON.
    pub fn end(self, more: serde_json::Value) {
        if self.format.json {
            let more = format!("{more:#}");
            let rest = if more == "{}" {
                "\n}".to_owned()
            } else {
                more.replacen('{', ",", 1)
            };
            say!(
                "{}{}]{rest}",
                self.opening,
                if self.has_items { "\n  " } else { "" }
            );
        } else if self.format.csv {
            super::write(&self.opening);
        } else {
            let (lines, hidden) = fitted(
                self.table,
                &self.spare,
                self.overflow,
                super::screen().map(|(_, columns)| columns),
            );
            super::write(
                &lines
                    .into_iter()
                    .map(|line| line + "\n")
                    .collect::<String>(),
            );
            if !hidden.is_empty() {
                remark!("no room for {}: see --csv", hidden.join(", "));
            }
        }
    }
}

/// Prints a line. On a terminal that is too narrow it breaks between words, and continues further in.
pub fn say_wrapped(line: &str) {
    let Some((_, columns)) = super::screen() else {
        return say!("{line}");
    };
    let indent = line.len() - line.trim_start_matches(' ').len();
    say!("{}", wrapped(line, indent + 2, columns).join("\n"));
}

fn csv_lines<const N: usize>(
    rows: impl Iterator<Item = [Cell; N]>,
    in_csv: [bool; N],
) -> Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    for row in rows {
        let cells = row.into_iter().zip(in_csv).filter(|(_, is_in)| *is_in);
        csv.write_record(cells.map(|(cell, _)| cell.for_csv()))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}
