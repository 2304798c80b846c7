//! Text as people write and read it: units, times, host lists, command lines and settings.
//! This file makes other people's text safe to store and print.

pub mod command;
pub mod hostlist;
pub mod moment;
pub mod settings;
pub mod units;
pub mod words;

/// Begins the problem that an agent adds to its own report when it cannot get the fleet's for a user.
pub const OTHERS_NOT_SHOWN: &str = "the other nodes are not shown";

/// At most `limit` characters on one line, with control and direction characters written as escapes.
pub fn line(text: &str, limit: usize) -> String {
    if is_plain(text, limit) {
        return text.to_owned();
    }
    let mut shown = text.chars().flat_map(|c| {
        let hidden = c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{61c}' | '\u{feff}');
        hidden.then(|| c.escape_default()).into_iter().flatten().chain((!hidden).then_some(c))
    });
    let mut line: String = shown.by_ref().take(limit).collect();
    if shown.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// A quick test for most of the text that [`line`] leaves as it is.
pub fn is_plain(text: &str, limit: usize) -> bool {
    text.len() <= limit && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// "1 process", "2 processes".
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{number} {noun}{ending}")
}

/// "pid 7", "pids 7, 8", "pids 7, 8, 9, 10 and 96 more".
pub fn pids(pids: impl IntoIterator<Item = u32>) -> String {
    let pids: Vec<_> = pids.into_iter().map(|pid| pid.to_string()).collect();
    match pids.len() {
        1 => format!("pid {}", pids[0]),
        0..=5 => format!("pids {}", pids.join(", ")),
        all => format!("pids {} and {} more", pids[..4].join(", "), all - 4),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_become_text_once() {
        let shown = line("a\x1b[2J\n\u{202e}\u{9b}é\0", 80);
        assert_eq!(shown, r"a\u{1b}[2J\n\u{202e}\u{9b}é\u{0}");
        assert_eq!(line(&shown, 80), shown);
    }

    #[test]
    fn long_text_is_cut_and_says_so() {
        assert_eq!(line(&"é".repeat(1 << 20), 4), "ééé…");
        assert_eq!(line("abcd", 4), "abcd");
    }
}
