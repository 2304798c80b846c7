//! Rows in columns that fit the terminal.

use console::measure_text_width;

const GAP: usize = 2;
/// The last column has the most to say, and is cut to no less than this, which a time fits in.
const LEAST_LAST: usize = 26;

/// What becomes of a last column that is too long for the terminal.
#[derive(Clone, Copy, PartialEq)]
pub enum Overflow {
    Cut,
    Wrap,
}

/// One line a row, in columns.
pub fn aligned<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    lines(&rows, &widths(&rows))
}

/// The position and width of each column.
fn widths<const N: usize>(rows: &[[String; N]]) -> Vec<(usize, usize)> {
    let width = |column: usize| {
        rows.iter()
            .map(|row| measure_text_width(&row[column]))
            .max()
            .unwrap_or(0)
    };
    (0..N).map(|column| (column, width(column))).collect()
}

fn lines<const N: usize>(rows: &[[String; N]], shown: &[(usize, usize)]) -> Vec<String> {
    let line = |row: &[String; N]| {
        let padded = shown.iter().map(|(column, width)| {
            console::pad_str(&row[*column], width + GAP, console::Alignment::Left, None)
        });
        padded.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// The first row is the heading. If the terminal is narrow, the last column is cut or wrapped, and then the
/// empty and the `spare` columns are left out; the names of the spare ones are returned. If that is not
/// enough, each row becomes a paragraph, so that no figure is ever cut.
pub fn fitted<const N: usize>(
    rows: Vec<[String; N]>,
    spare: &[String],
    overflow: Overflow,
    columns: Option<usize>,
) -> (Vec<String>, Vec<String>) {
    let Some(columns) = columns else {
        return (aligned(rows), Vec::new());
    };
    let (mut shown, mut hidden) = (widths(&rows), Vec::new());
    let least_last = least_last(&rows, overflow);
    let room = |(column, width): &(usize, usize)| {
        GAP + if *column == N - 1 {
            least_last.min(*width)
        } else {
            *width
        }
    };
    let is_empty = |column: &usize| rows[1..].iter().all(|row| row[*column] == "-");
    let spare = spare
        .iter()
        .filter_map(|name| rows[0].iter().position(|heading| heading == name));
    let mut next = (0..N)
        .filter(is_empty)
        .chain(spare.filter(|column| !is_empty(column)));
    while shown.iter().map(room).sum::<usize>() > columns + GAP {
        let Some(column) = next.next() else {
            let paragraphs = rows[1..]
                .iter()
                .map(|row| paragraph(&rows[0], row, columns));
            return (
                paragraphs.collect::<Vec<_>>().join(&String::new()),
                Vec::new(),
            );
        };
        shown.retain(|(other, _)| *other != column);
        hidden.extend((!is_empty(&column)).then(|| rows[0][column].clone()));
    }
    let last_starts = shown.iter().rev().skip(1).map(room).sum();
    let fit = |line: &String| match overflow {
        Overflow::Cut => vec![console::truncate_str(line, columns, "…").into_owned()],
        Overflow::Wrap => wrapped(line, last_starts, columns),
    };
    (lines(&rows, &shown).iter().flat_map(fit).collect(), hidden)
}

/// A column that wraps needs room for its longest word.
fn least_last<const N: usize>(rows: &[[String; N]], overflow: Overflow) -> usize {
    let words = rows.iter().flat_map(|row| row[N - 1].split(' '));
    match overflow {
        Overflow::Cut => LEAST_LAST,
        Overflow::Wrap => words.map(measure_text_width).fold(LEAST_LAST, usize::max),
    }
}

/// A field stays on one line if any line has room for it.
fn paragraph(heading: &[String], row: &[String], columns: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for (name, cell) in heading.iter().zip(row).filter(|(_, cell)| *cell != "-") {
        let field = format!("{} {cell}", console::style(name.to_lowercase() + ":").dim());
        match lines.last_mut() {
            None => lines.extend(wrapped(&field, 2 * GAP, columns)),
            Some(line)
                if measure_text_width(line) + GAP + measure_text_width(&field) <= columns =>
            {
                *line += &format!("  {field}");
            }
            Some(_) => lines.extend(wrapped(&format!("  {field}"), 2 * GAP, columns)),
        }
    }
    lines
}

/// Breaks a line between its words, and indents what follows. A word that is longer than a line stays
/// whole, so that it can be copied.
pub fn wrapped(line: &str, indent: usize, columns: usize) -> Vec<String> {
    let (mut lines, mut current) = (Vec::new(), String::new());
    for word in line.split(' ') {
        let width = measure_text_width(word);
        if width > 0 && measure_text_width(&current) + width > columns && !current.trim().is_empty()
        {
            lines.push(current.trim_end().to_owned());
            current = " ".repeat(indent.min(columns.saturating_sub(width)));
        }
        current += word;
        current.push(' ');
    }
    lines.push(current.trim_end().to_owned());
    lines
}

/// At most `most` characters, which end with a whole word unless that would lose half of them.
pub fn shortened(text: &str, most: usize) -> String {
    let cut = janitor_domain::text::line(text, most);
    match cut.rsplit_once(' ') {
        Some((words, _)) if text.chars().count() > most && words.len() > cut.len() / 2 => {
            format!("{words} …")
        }
        _ => cut,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_terminal_cuts_the_last_column_then_hides_some_and_then_folds() {
        console::set_colors_enabled(false);
        let rows = [
            ["NODE", "JOB", "PIDS", "MEMORY", "COMMAND"],
            [
                "node7",
                "-",
                "1588",
                "4.6 GiB",
                "python train.py --epochs 90 --resume",
            ],
        ];
        let within = |columns| {
            let (lines, hidden) = fitted(
                rows.map(|row| row.map(str::to_owned)).to_vec(),
                &["PIDS".to_owned()],
                Overflow::Cut,
                columns,
            );
            (lines.last().unwrap().clone(), hidden.concat())
        };
        for (columns, line, hidden) in [
            (
                None,
                "node7  -    1588  4.6 GiB  python train.py --epochs 90 --resume",
                "",
            ),
            (
                Some(55),
                "node7  -    1588  4.6 GiB  python train.py --epochs 90…",
                "",
            ),
            (
                Some(50),
                "node7  1588  4.6 GiB  python train.py --epochs 90…",
                "",
            ),
            (
                Some(44),
                "node7  4.6 GiB  python train.py --epochs 90…",
                "PIDS",
            ),
            (Some(28), "    --epochs 90 --resume", ""),
        ] {
            assert_eq!(within(columns), (line.to_owned(), hidden.to_owned()));
        }
    }

    #[test]
    fn a_wrapped_column_breaks_between_words_and_paragraphs_stand_apart() {
        console::set_colors_enabled(false);
        let rows = [
            ["BY", "SUMMARY"],
            ["admin", "kill alice's orphaned training job on GPU 0"],
            ["rule:heirs", "unpin"],
        ];
        let within = |columns| {
            let rows = rows.map(|row| row.map(str::to_owned)).to_vec();
            fitted(rows, &[], Overflow::Wrap, Some(columns)).0
        };
        assert_eq!(
            within(40),
            [
                "BY          SUMMARY",
                "admin       kill alice's orphaned",
                "            training job on GPU 0",
                "rule:heirs  unpin"
            ]
        );
        assert_eq!(
            within(34),
            [
                "by: admin",
                "  summary: kill alice's orphaned",
                "    training job on GPU 0",
                "",
                "by: rule:heirs  summary: unpin"
            ]
        );
    }

    #[test]
    fn text_is_shortened_by_whole_words() {
        assert_eq!(
            shortened("python train.py --epochs 90", 20),
            "python train.py …"
        );
        assert_eq!(
            shortened("python /a/very/long/path.py", 20),
            "python /a/very/long…"
        );
        assert_eq!(shortened("python train.py", 15), "python train.py");
    }
}
