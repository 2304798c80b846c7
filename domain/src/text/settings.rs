//! Reads the TOML that people write: policy and config files.

use serde::{Deserialize, Deserializer, de};
use std::fmt;
use toml::de::{DeTable, DeValue};

pub const MOST_BYTES: usize = 256 * 1024;

/// Tables whose keys are the writer's own data, and so keep their letter case.
const FREE_TABLES: [&str; 3] = ["labels", "addresses", "teams"];

/// What is wrong with a file, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Flaw {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

impl Flaw {
    pub fn at(text: &str, offset: usize, message: impl Into<String>) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let column = before
            .rsplit('\n')
            .next()
            .unwrap_or_default()
            .chars()
            .count()
            + 1;
        Self {
            line: before.matches('\n').count() + 1,
            column,
            message: message.into(),
        }
    }
}

/// The file's text with plain line ends, from UTF-8 or from UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String, Flaw> {
    if bytes.len() > MOST_BYTES {
        return Err(Flaw::at(
            "",
            0,
            format!("the file is over the limit of {} KiB", MOST_BYTES / 1024),
        ));
    }
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        return Err(Flaw::at(
            &text,
            offset,
            "this is not UTF-8: save the file as UTF-8",
        ));
    }
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

/// Parses decoded text. Keys may be in any letter case, with `-` for `_`.
pub fn parse<T: de::DeserializeOwned>(text: &str) -> Result<T, Flaw> {
    let mut table = DeTable::parse(text).map_err(|error| explain(text, &error))?;
    fold_keys(text, table.get_mut())?;
    T::deserialize(toml::de::Deserializer::from(table)).map_err(|error| explain(text, &error))
}

fn fold_keys(text: &str, table: &mut DeTable<'_>) -> Result<(), Flaw> {
    for (mut key, mut value) in std::mem::take(table) {
        let folded = key.get_ref().to_lowercase().replace('-', "_");
        if !FREE_TABLES.contains(&folded.as_str()) {
            fold_value(text, value.get_mut())?;
        }
        let start = key.span().start;
        *key.get_mut() = folded.clone().into();
        if table.insert(key, value).is_some() {
            return Err(Flaw::at(
                text,
                start,
                format!("`{folded}` is given in two spellings: use one"),
            ));
        }
    }
    Ok(())
}

fn fold_value(text: &str, value: &mut DeValue<'_>) -> Result<(), Flaw> {
    match value {
        DeValue::Table(table) => fold_keys(text, table),
        DeValue::Array(items) => items
            .iter_mut()
            .try_for_each(|item| fold_value(text, item.get_mut())),
        _ => Ok(()),
    }
}

fn explain(text: &str, error: &toml::de::Error) -> Flaw {
    let offset = error.span().map_or(0, |span| span.start);
    let message = error.message().trim();
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    let mut flaw = Flaw::at(text, offset, crate::text::line(message, 400));
    let line = text.lines().nth(flaw.line - 1).unwrap_or_default();
    let value = line
        .split_once('=')
        .map(|(_, value)| value.split('#').next().unwrap_or_default().trim());
    if let (true, [key, known @ ..]) = (message.starts_with("unknown field"), quoted.as_slice()) {
        flaw.message = crate::text::words::unknown("key", key, known);
        let mut above = text.lines().take(flaw.line - 1).map(str::trim);
        // People add a key at the end of a file, where it falls into the last table.
        if !line.trim().starts_with('[')
            && !flaw.message.contains("did you mean")
            && above.any(|it| it.starts_with('['))
        {
            flaw.message += "; a key of the whole file must stand above the first [table]";
        }
    } else if let Some(plain) = wrong_type(message, line.trim()) {
        flaw.message = plain;
    } else if line
        .chars()
        .nth(flaw.column - 1)
        .is_some_and(|c| c.is_whitespace() && !c.is_ascii())
    {
        flaw.message = "this is a no-break or wide space: use a plain one".to_owned();
    } else if value.is_some_and(|value| value.starts_with(['“', '”', '‘', '’'])) {
        flaw.message = "these are typographic quotes: use straight ones (\")".to_owned();
    } else if let Some(value) = value.filter(|value| is_bare_word(value)) {
        flaw.message = match value.to_lowercase().as_str() {
            lower @ ("true" | "false") => format!("write `{lower}` in lower case"),
            _ => format!(
                "text needs quotes: write \"{}\"",
                crate::text::line(value, 60)
            ),
        };
    }
    flaw
}

/// Puts the parser's words for a value of the wrong type, which are Rust's, into the writer's.
fn wrong_type(message: &str, line: &str) -> Option<String> {
    let rest = message
        .strip_prefix("invalid type: ")
        .or(message.strip_prefix("invalid value: "));
    let (found, expected) = rest
        .and_then(|rest| rest.rsplit_once(", expected "))
        .unwrap_or_default();
    let table = line.strip_prefix('[').map(|it| {
        it.trim_start_matches('[')
            .split(']')
            .next()
            .unwrap_or_default()
    });
    let is_number = expected
        .trim_start_matches("a nonzero ")
        .trim_start_matches(['u', 'i'])
        .parse::<u8>()
        .is_ok()
        || expected.ends_with("usize");
    let quoted = found
        .strip_prefix("string \"")
        .and_then(|it| it.strip_suffix('"'))
        .map(str::trim);
    Some(match (table, quoted) {
        (Some(name), _) if expected == "a sequence" => {
            format!("there may be several of these, so it takes double brackets: write [[{name}]]")
        }
        (Some(name), _) if line.starts_with("[[") && message.starts_with("invalid") => {
            format!("there is only one of these, so it takes single brackets: write [{name}]")
        }
        (_, Some(text)) if is_number && text.parse::<u64>().is_ok() => {
            format!("a number takes no quotes: write {text}")
        }
        _ if is_number && expected.starts_with("a nonzero") => {
            "write a whole number above 0".to_owned()
        }
        _ if is_number => "write a whole number, such as 5".to_owned(),
        _ if expected == "a boolean" => "write true or false, with no quotes".to_owned(),
        _ if expected == "a string" && !found.is_empty() => "write text, in quotes".to_owned(),
        _ => return None,
    })
}

fn is_bare_word(value: &str) -> bool {
    value.starts_with(char::is_alphanumeric) && DeValue::parse(value).is_err()
}

/// For a key that takes one value or a list of them.
pub fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    struct OneOrMany<T>(std::marker::PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for OneOrMany<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("text in quotes, or a list of such")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            T::deserialize(de::value::StrDeserializer::new(text)).map(|one| vec![one])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            let all = Vec::deserialize(de::value::SeqAccessDeserializer::new(items))?;
            // An empty list reads as "nothing" to a person, and would act as "anything".
            if all.is_empty() {
                Err(de::Error::custom(
                    "the list is empty: fill it, or remove the key",
                ))
            } else {
                Ok(all)
            }
        }
    }
    from.deserialize_any(OneOrMany(std::marker::PhantomData))
}
