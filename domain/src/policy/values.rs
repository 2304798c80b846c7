//! The kinds of value that only a policy has.

use crate::text::hostlist;
use crate::text::hostlist::Pattern;
use crate::text::settings::one_or_many;
use crate::text::units::Span;
use crate::text::words::did_you_mean;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, de::Error};
use std::collections::{BTreeMap, BTreeSet};

/// Names, ranges such as `node[01-08]`, and prefixes such as `gpu*`. None means every node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Nodes {
    names: BTreeSet<Pattern>,
    prefixes: BTreeSet<Pattern>,
    /// `*` alone.
    has_wildcard: bool,
}

impl Nodes {
    pub fn is_any(&self) -> bool {
        self.names.is_empty() && self.prefixes.is_empty() && !self.has_wildcard
    }

    pub fn has(&self, name: &str) -> bool {
        self.is_any()
            || self.has_wildcard
            || self.names.iter().any(|pattern| pattern.matches(name))
            || self
                .prefixes
                .iter()
                .any(|pattern| pattern.matches_start_of(name))
    }

    /// A complaint for each item that fits none of the fleet's nodes. A range may well have holes.
    pub fn doubts(&self, fleet: &[&str]) -> Vec<String> {
        let names = self
            .names
            .iter()
            .filter(|it| !fleet.iter().any(|name| it.matches(name)));
        let names = names.map(|it| {
            let name = it.first_name();
            format!(
                "there is no node `{name}`{}",
                did_you_mean(&name, fleet.iter().copied())
            )
        });
        let prefixes = self
            .prefixes
            .iter()
            .filter(|it| !fleet.iter().any(|name| it.matches_start_of(name)));
        let prefixes = prefixes.map(|it| {
            let start = it.first_name();
            let starts = fleet
                .iter()
                .map(|name| name.get(..start.len()).unwrap_or(name));
            format!(
                "no node's name begins with `{start}`{}",
                did_you_mean(&start, starts)
            )
        });
        names.chain(prefixes).collect()
    }
}

impl<'de> Deserialize<'de> for Nodes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut nodes = Self::default();
        for list in one_or_many::<_, String>(from)? {
            match list.strip_suffix('*') {
                Some("") => nodes.has_wildcard = true,
                Some(prefix) => nodes
                    .prefixes
                    .extend(hostlist::parse(prefix).map_err(D::Error::custom)?),
                None => nodes
                    .names
                    .extend(hostlist::parse(&list).map_err(D::Error::custom)?),
            }
        }
        Ok(nodes)
    }
}

/// Labels that a node must all have.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    pub fn is_any(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    pub fn fit(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Busy {
    Is(bool),
    Any,
}

impl<'de> Deserialize<'de> for Busy {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(from)?;
        match value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_lowercase)
            .as_str()
        {
            "true" => Ok(Self::Is(true)),
            "false" => Ok(Self::Is(false)),
            "any" => Ok(Self::Any),
            _ => Err(D::Error::custom("`busy` is true, false or \"any\"")),
        }
    }
}

/// A moment with its zone, or a day, which ends at midnight UTC.
#[derive(Debug, Clone, Copy)]
pub struct Until(pub Timestamp);

impl<'de> Deserialize<'de> for Until {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(from)? {
            toml::Value::String(text) => text.trim().to_owned(),
            other => other
                .as_datetime()
                .map(ToString::to_string)
                .unwrap_or_default(),
        };
        let end_of_day = || {
            format!("{text}T00:00:00Z")
                .parse::<Timestamp>()
                .ok()?
                .checked_add(SignedDuration::from_hours(24))
                .ok()
        };
        let until = text.parse().ok().or_else(end_of_day);
        until.map(Self).ok_or_else(|| {
            D::Error::custom(
                "write a day as 2027-01-31, or a time with its zone as 2027-01-31T18:00:00+01:00",
            )
        })
    }
}

pub fn not_zero<'de, D: Deserializer<'de>>(from: D) -> Result<Span, D::Error> {
    Some(Span::deserialize(from)?)
        .filter(|span| span.0 > 0)
        .ok_or_else(|| {
            D::Error::custom("a window of no length would limit nothing: write one such as \"1h\"")
        })
}

/// Names of users or jobs. One that could never fit is refused, since in an exemption it would fail in silence.
pub fn patterns<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let patterns: Vec<String> = one_or_many::<_, String>(from)?
        .iter()
        .map(|pattern| pattern.trim().to_owned())
        .collect();
    if patterns.iter().any(|it| {
        it.is_empty()
            || it.contains([',', ';', '?'])
            || it.strip_suffix('*').unwrap_or(it).contains('*')
    }) {
        return Err(D::Error::custom(
            "write one name, with `*` only at its end, or a list such as [\"alice\", \"bob\"]",
        ));
    }
    Ok(patterns)
}

/// Parts of command lines.
pub fn phrases<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let phrases = one_or_many::<_, String>(from)?;
    if phrases.iter().any(|it| it.trim().is_empty()) {
        return Err(D::Error::custom(
            "write a part of the command, such as \"serve.py\"",
        ));
    }
    Ok(phrases.iter().map(|it| it.trim().to_owned()).collect())
}

/// Whether the text contains the phrase, in which `*` stands for anything.
pub fn has_phrase(text: &str, phrase: &str) -> bool {
    let after = |rest, part| str::split_once(rest, part).map(|(_, rest)| rest);
    phrase.split('*').try_fold(text, after).is_some()
}

crate::words! {
    /// Those of which it is known whether they took a notice. Nobody knows if a terminal is looked at.
    Channel as "channel" {
        Mail = "mail",
        Webhook = "webhook",
    }
}

/// `true` means either of them.
pub fn channels<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Channel>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::Boolean(true) => Ok(Channel::ALL.to_vec()),
        toml::Value::Boolean(false) => Ok(Vec::new()),
        toml::Value::String(word) => Ok(vec![
            crate::text::words::parse("channel", &word, Channel::ALL).map_err(D::Error::custom)?,
        ]),
        _ => Err(D::Error::custom(
            "write \"mail\", \"webhook\", or true for either",
        )),
    }
}
