//! Reads a page's query string. Whatever is wrong with it is put to the person in a page of its own.

use super::page::{self, Problem};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use janitor_domain::record::history::Query;
use janitor_domain::text::moment::{Clock, Period};
use janitor_domain::text::{self, words};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::str::FromStr;

/// A form also sends its empty fields. Those are left out.
#[derive(Clone, Default)]
pub struct Fields(BTreeMap<String, String>);

impl<S: Sync> FromRequestParts<S> for Fields {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let pairs = axum::extract::Query::<Vec<(String, String)>>::try_from_uri(&parts.uri)
            .map_err(|_| {
                Problem::bad_request("The part of the address after `?` cannot be read.")
            })?;
        let mut fields = BTreeMap::new();
        for (name, value) in pairs.0 {
            let (name, value) = (text::line(&name, 60), text::line(value.trim(), 300));
            if !value.is_empty() && fields.insert(name.clone(), value).is_some() {
                return Err(Problem::bad_request(format!(
                    "The address has `{name}` twice: give it once."
                )));
            }
        }
        Ok(Self(fields))
    }
}

impl Fields {
    /// A misspelt filter is refused, since the unfiltered list would pass for its answer.
    pub fn allow(&self, known: &[&str]) -> Result<(), Problem> {
        match self.0.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(Problem::bad_request(format!(
                "The address has an {}.",
                words::unknown("field", name, known)
            ))),
            None => Ok(()),
        }
    }

    /// Empty if it was not given.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn read<T>(
        &self,
        name: &str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let value = self.0.get(name).map(|text| read(text)).transpose();
        value.map_err(|why| Problem::bad_request(format!("In the field `{name}`: {why}.")))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Problem> {
        self.read(name, |text| {
            text.parse()
                .map_err(|_| format!("`{text}` is not a whole number from 0 up, or is too large"))
        })
    }

    /// The id of a row in the database.
    pub fn id(&self, name: &str) -> Result<Option<u64>, Problem> {
        self.read(name, |text| match text.parse() {
            Ok(id) if id < i64::MAX as u64 => Ok(id),
            _ => Err(format!("`{text}` is not the number of a row")),
        })
    }

    pub fn time(&self, name: &str, clock: &Clock) -> Result<Option<Period>, Problem> {
        self.read(name, |text| match clock.read(text)? {
            period if period.from < Timestamp::UNIX_EPOCH => {
                Err(format!("`{text}` is before 1970"))
            }
            period => Ok(period),
        })
    }

    /// The filters that history and the audit log share, as the command line reads them.
    pub fn query(&self, clock: &Clock) -> Result<Query, Problem> {
        let at = self.time("at", clock)?;
        let (since, until) = (self.time("since", clock)?, self.time("until", clock)?);
        if at.is_some() && since.or(until).is_some() {
            return Err(Problem::bad_request(
                "Give either `at`, or `since` and `until`.",
            ));
        }
        let (since, until) = (
            at.or(since).map(|it| it.from),
            at.or(until).map(Period::last),
        );
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            let (since, until) = (clock.show(since), clock.show(until));
            return Err(Problem::bad_request(format!(
                "The start, {since}, is after the end, {until}."
            )));
        }
        let given = |name| self.0.get(name).cloned();
        Ok(Query {
            node: given("node"),
            gpu: given("gpu"),
            user: given("user"),
            job: given("job"),
            since,
            until,
            ..Query::default()
        })
    }

    /// An empty value takes the field away.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.insert(name.to_owned(), value.to_string());
        self.0.retain(|_, value| !value.is_empty());
        self
    }

    /// The address of a page, with these fields.
    pub fn link(&self, path: &str) -> String {
        let pairs = self
            .0
            .iter()
            .map(|(name, value)| format!("{name}={}", page::encoded(value)));
        format!("{path}?{}", pairs.collect::<Vec<_>>().join("&"))
    }
}
