//! Node names, and lists of them as Slurm writes them: `node[01-08,12],login1`.

const MOST_NODES: usize = 100_000;
const LONGEST_NAME: usize = 253;
const MOST_DIGITS: usize = 20;

pub fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.len() <= LONGEST_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(allowed)
    {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a node name: use letters, digits, `-`, `_` and `.`",
        crate::text::line(name, 60)
    ))
}

/// Every name of the list, in order. To test one name, use [`parse`], which takes no memory for the others.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    Ok(parse(list)?.iter().flat_map(Pattern::names).collect())
}

/// Splits a list at the commas that are not within brackets.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c| {
        inside = c == '[' || inside && c != ']';
        c == ',' && !inside
    })
}

/// Checks a list and returns its items, in memory that is proportional to its text.
pub fn parse(list: &str) -> Result<Vec<Pattern>, String> {
    let complaint = |why: String| format!("`{}` {why}", crate::text::line(list, 60));
    let (mut patterns, mut count) = (Vec::new(), 0_usize);
    for item in items(list) {
        let pattern = Pattern::parse(item.trim()).map_err(complaint)?;
        count = count.saturating_add(pattern.count());
        if count > MOST_NODES {
            return Err(complaint(format!("names more than {MOST_NODES} nodes")));
        }
        let longest = pattern.longest_name();
        if longest.len() > LONGEST_NAME && !pattern.brackets.is_empty() {
            return Err(complaint(format!(
                "has a name of more than {LONGEST_NAME} characters"
            )));
        }
        // The other names differ from this one only in their digits.
        check_name(&longest)?;
        patterns.push(pattern);
    }
    Ok(patterns)
}

/// One item of a list, such as `rack[1-4]n[01-08,12]`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    /// Each pair of brackets, with the text in front of it.
    brackets: Vec<(String, Vec<Range>)>,
    suffix: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Range {
    from: u32,
    to: u32,
    /// Shorter numbers get leading zeros.
    width: usize,
}

impl Pattern {
    fn parse(mut rest: &str) -> Result<Self, String> {
        let mut brackets = Vec::new();
        while let Some((text, tail)) = rest.split_once('[') {
            let (ranges, tail) = tail.split_once(']').ok_or("has a `[` with no `]`")?;
            let ranges: Option<_> = ranges.split(',').map(Range::parse).collect();
            let ranges = ranges.ok_or("has a bad range: write one such as node[01-08,12]")?;
            brackets.push((text.to_owned(), ranges));
            rest = tail;
        }
        Ok(Self {
            brackets,
            suffix: rest.to_owned(),
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.remainders(name).contains(&"")
    }

    pub fn matches_start_of(&self, name: &str) -> bool {
        !self.remainders(name).is_empty()
    }

    /// What is left of `name` after each way of matching its start. There can be several, since the
    /// numbers in `n[1-20][1-20]` have no fixed length.
    fn remainders<'a>(&self, name: &'a str) -> Vec<&'a str> {
        let mut remainders = vec![name];
        for (text, ranges) in &self.brackets {
            let mut next = Vec::new();
            for rest in remainders.iter().filter_map(|it| it.strip_prefix(text)) {
                let digits = rest
                    .bytes()
                    .take(MOST_DIGITS)
                    .take_while(u8::is_ascii_digit);
                for length in 1..=digits.count() {
                    let (number, tail) = rest.split_at(length);
                    if ranges.iter().any(|range| range.contains(number)) && !next.contains(&tail) {
                        next.push(tail);
                    }
                }
            }
            remainders = next;
        }
        remainders
            .iter()
            .filter_map(|rest| rest.strip_prefix(&self.suffix))
            .collect()
    }

    fn count(&self) -> usize {
        let numbers = |ranges: &[Range]| {
            let sizes = ranges
                .iter()
                .map(|it| ((it.to - it.from) as usize).saturating_add(1));
            sizes.fold(0, usize::saturating_add)
        };
        self.brackets
            .iter()
            .map(|(_, ranges)| numbers(ranges))
            .fold(1, usize::saturating_mul)
    }

    fn longest_name(&self) -> String {
        let mut name = String::new();
        for (text, ranges) in &self.brackets {
            name += text;
            name.extend(
                ranges
                    .iter()
                    .map(|range| range.spell(range.to))
                    .max_by_key(String::len),
            );
        }
        name + &self.suffix
    }

    /// The first of [`Self::names`], without the work of the others.
    pub fn first_name(&self) -> String {
        let mut name = String::new();
        for (text, ranges) in &self.brackets {
            name += text;
            name.extend(ranges.first().map(|range| range.spell(range.from)));
        }
        name + &self.suffix
    }

    pub fn names(&self) -> Vec<String> {
        let mut names = vec![String::new()];
        for (text, ranges) in &self.brackets {
            let numbers: Vec<_> = ranges.iter().flat_map(|range| range.numbers()).collect();
            names = names
                .iter()
                .flat_map(|name| {
                    numbers
                        .iter()
                        .map(move |number| format!("{name}{text}{number}"))
                })
                .collect();
        }
        names.into_iter().map(|name| name + &self.suffix).collect()
    }
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (from, to) = (number(first)?, number(last)?);
        (from <= to).then_some(Self {
            from,
            to,
            width: first.len().min(MOST_DIGITS),
        })
    }

    fn spell(self, number: u32) -> String {
        format!("{number:0width$}", width = self.width)
    }

    fn numbers(self) -> impl Iterator<Item = String> {
        (self.from..=self.to).map(move |number| self.spell(number))
    }

    fn contains(self, digits: &str) -> bool {
        let has_right_zeros =
            digits.len() == self.width || digits.len() > self.width && !digits.starts_with('0');
        has_right_zeros
            && digits
                .parse()
                .is_ok_and(|number| (self.from..=self.to).contains(&number))
    }
}

/// The complaint about a name that is no node's.
pub fn no_such_node(name: &str, known: &[String]) -> String {
    // Cut first, since each comparison takes time in proportion to the name's length.
    let name = crate::text::line(name, 60);
    let mut nearest: Vec<_> = known.iter().map(String::as_str).collect();
    nearest.sort_by_cached_key(|other| strsim::levenshtein(&name, other));
    nearest.truncate(20);
    nearest.sort_unstable();
    match known.len() {
        0 => format!(
            "there is no node {name}, and none has joined yet: see `janitorctl token create`"
        ),
        1..=20 => format!(
            "there is no node {name}; the nodes are {}",
            nearest.join(", ")
        ),
        all => format!(
            "there is no node {name}; of {all} (`janitorctl nodes`), the nearest are {}",
            nearest.join(", ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros() {
        assert_eq!(
            expand("node[08-10,12],r[1-2]n[7]").unwrap(),
            ["node08", "node09", "node10", "node12", "r1n7", "r2n7"]
        );
    }

    #[test]
    fn a_pattern_matches_exactly_the_names_that_it_expands_to() {
        let candidates = expand("n[0-130],n[00-12],n[000-012],n[0-12]x[0-12],n,m1").unwrap();
        for item in [
            "n[08-10,12]",
            "n[1-12][0-10]",
            "n[0-100]",
            "n[1-2]x[9-11]",
            "n[007]",
            "n1",
        ] {
            let (pattern, names) = (&parse(item).unwrap()[0], expand(item).unwrap());
            assert_eq!(pattern.first_name(), names[0]);
            for name in &candidates {
                assert_eq!(pattern.matches(name), names.contains(name), "{item} {name}");
                let has_prefix = names.iter().any(|prefix| name.starts_with(prefix));
                assert_eq!(pattern.matches_start_of(name), has_prefix, "{item}* {name}");
            }
        }
    }

    #[test]
    fn a_bad_list_is_refused() {
        for (list, cause) in [
            ("n[1-", "no `]`"),
            ("n[3-1]", "bad range"),
            ("n[0-4000000000]", "more than"),
            ("n[+1-08]", "bad range"),
            ("a[1-99999],b[1-99999]", "more than"),
            (
                &format!("n[1-99999]{}", "x".repeat(100_000)),
                "253 characters",
            ),
            ("a,,b", "not a node name"),
        ] {
            assert!(expand(list).unwrap_err().contains(cause), "{list}");
        }
    }
}
