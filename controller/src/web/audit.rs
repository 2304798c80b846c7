//! The audit log. A user's page has its table too.

use super::fields::Fields;
use super::page::Page;
use super::{Shared, page};
use crate::store::{Pool, history};
use anyhow::Result;
use axum::extract::State;
use janitor_domain::record::history::{AuditEntry, Query, audit_action};
use janitor_domain::report::Group;
use janitor_domain::text;
use janitor_domain::text::units::size_or_unknown;

const ROWS: u32 = 50;
/// In a list, a link leads to the rest of an entry's jobs.
const MOST_JOBS: usize = 5;

#[derive(askama::Template)]
#[template(path = "audit.html")]
struct Audit {
    fields: Fields,
    /// How the times were read.
    period: String,
    log: Log,
}

pub async fn page(State(fleet): Shared, fields: Fields) -> Page {
    fields.allow(&[
        "node", "gpu", "user", "job", "by", "action", "at", "since", "until", "before", "entry",
    ])?;
    let clock = page::clock();
    let mut query = Query {
        by: fields.read("by", |by| Ok(by.to_owned()))?,
        action: fields.read("action", audit_action)?,
        before_id: fields.id("before")?,
        limit: ROWS,
        ..fields.query(&clock)?
    };
    if let Some(at) = fields.time("at", &clock)? {
        query.widen_around(at);
    }
    let mut most_jobs = MOST_JOBS;
    if let Some(id) = fields.id("entry")? {
        (query.after_id, query.before_id) = (Some(id.saturating_sub(1)), Some(id + 1));
        most_jobs = usize::MAX;
    }
    let log = Log::read(&fleet.reports, &query, most_jobs, &fields).await?;
    page::render(&Audit {
        period: page::period(&query),
        fields,
        log,
    })
}

/// The newest first.
pub struct Log {
    pub rows: Vec<Row>,
    /// The address of the next page.
    pub older: Option<String>,
}

pub struct Row {
    /// With only those of its groups that are shown.
    pub entry: AuditEntry,
    /// How many it has in all.
    pub jobs: usize,
}

impl Log {
    /// Of each entry's jobs, those that fit the query are shown.
    /// `fields` are the same filters as `query`, for the link to the next page.
    pub async fn read(
        pool: &Pool,
        query: &Query,
        most_jobs: usize,
        fields: &Fields,
    ) -> Result<Self> {
        let one_more = Query {
            limit: query.limit + 1,
            ..query.clone()
        };
        let mut entries = history::audit(pool, &one_more).await?;
        let has_more = entries.len() > query.limit as usize;
        entries.truncate(query.limit as usize);
        let last = entries.last().filter(|_| has_more);
        let older = last.map(|last| fields.clone().with("before", last.id).link("/audit"));
        let row = |mut entry: AuditEntry| {
            let jobs = entry.groups.len();
            entry.groups.retain(|group| query.fits(group));
            entry.groups.truncate(most_jobs);
            Row { entry, jobs }
        };
        Ok(Self {
            rows: entries.into_iter().map(row).collect(),
            older,
        })
    }
}

/// "orphan · 4.0 GiB · slurm:7 · pid 12".
pub fn job_in_brief(group: &Group) -> String {
    let parts = [group.verdict.to_string(), size_or_unknown(group.size())].into_iter();
    let parts = parts.chain(group.job_label());
    parts
        .chain([text::pids(group.pids())])
        .collect::<Vec<_>>()
        .join(" · ")
}
