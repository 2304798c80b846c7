//! Reads a stored list page by page.

use crate::connect::Place;
use crate::exit::BadUsage;
use crate::show::list::Format;
use crate::{names, show};
use anyhow::Result;
use janitor_domain::observe::Pid;
use janitor_domain::record::history::Query;
use janitor_domain::report::Verdict;
use janitor_domain::text::moment::Period;

const ROWS_IN_TABLE: usize = 100;

pub fn period(text: &str) -> Result<Period, String> {
    show::clock().read(text)
}

#[derive(clap::Args)]
pub struct Window {
    /// From this time: 2h, 3am, monday, yesterday, "2026-12-24 03:00", or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = period)]
    pub since: Option<Period>,
    /// Up to this time. A day counts whole
    #[arg(long, value_name = "TIME", value_parser = period)]
    pub until: Option<Period>,
}

#[derive(clap::Args)]
pub struct Listing {
    node: Option<String>,
    /// An index or a UUID
    #[arg(long)]
    gpu: Option<String>,
    /// The owner of the job
    #[arg(long)]
    user: Option<String>,
    /// A Slurm job, pod, container or unit
    #[arg(long)]
    job: Option<String>,
    /// A process of the job, or its allocator
    #[arg(long)]
    pid: Option<Pid>,
    /// Such as orphan or idle
    #[arg(long)]
    verdict: Option<Verdict>,
    /// At this time, or on this day
    #[arg(long, value_name = "TIME", value_parser = period, conflicts_with_all = ["since", "until"])]
    pub at: Option<Period>,
    #[command(flatten)]
    window: Window,
    /// Only the newest N [default: 100 in a table, all in JSON and CSV]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    pub format: Format,
}

pub fn check_order(
    since: Option<jiff::Timestamp>,
    until: Option<jiff::Timestamp>,
) -> Result<(), BadUsage> {
    match since.zip(until).filter(|(since, until)| since > until) {
        Some((since, until)) => Err(BadUsage(format!(
            "the start, {}, is after the end, {}",
            show::time(since),
            show::time(until)
        ))),
        None => Ok(()),
    }
}

/// Says how the times were read, since that is the likeliest cause.
pub fn none_fits(noun: &str, query: &Query) {
    let time =
        |word, at: Option<_>| at.map_or(String::new(), |at| format!(" {word} {}", show::time(at)));
    if query.since.map(show::time) == query.until.map(show::time) {
        remark!("no {noun} fits{}", time("at", query.since));
    } else {
        remark!(
            "no {noun} fits{}{}",
            time("from", query.since),
            time("to", query.until)
        );
    }
}

impl Listing {
    pub async fn query(&self, place: &Place) -> Result<Query> {
        names::warn_of_unknown(place, self.user.as_deref(), None).await;
        let (since, until) = (
            self.at.or(self.window.since).map(|it| it.from),
            self.at.or(self.window.until).map(Period::last),
        );
        check_order(since, until)?;
        let (node, gpu, user, job) = (
            self.node.clone(),
            self.gpu.clone(),
            self.user.clone(),
            self.job.clone(),
        );
        Ok(Query {
            node,
            gpu,
            user,
            job,
            pid: self.pid,
            verdict: self.verdict,
            since,
            until,
            ..Query::default()
        })
    }

    /// Hands `take` the rows, oldest first, in one or more parts. Returns whether it stopped at the limit.
    pub async fn read<T>(
        &self,
        plural: &str,
        query: Query,
        id: fn(&T) -> u64,
        mut page: impl AsyncFnMut(Query) -> Result<Vec<T>>,
        mut take: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<bool> {
        let Some(most) = self
            .limit
            .or(self.format.is_table().then_some(ROWS_IN_TABLE))
        else {
            let mut after_id = Some(0);
            while after_id.is_some() && !show::is_closed() {
                let rows = page(Query {
                    after_id,
                    ..query.clone()
                })
                .await?;
                after_id = rows.last().map(id);
                take(rows)?;
            }
            return Ok(false);
        };
        // One more shows whether our own limit has hidden any.
        let (mut all, wanted) = (Vec::new(), self.limit.unwrap_or(most.saturating_add(1)));
        while all.len() < wanted {
            let limit = (wanted - all.len()).try_into().unwrap_or(u32::MAX);
            let rows = page(Query {
                before_id: all.last().map(id),
                limit,
                ..query.clone()
            })
            .await?;
            if rows.is_empty() {
                break;
            }
            all.extend(rows);
        }
        if all.len() > most {
            remark!("showing the newest {most} {plural}: see --limit");
        }
        let is_at_limit = all.len() == wanted;
        all.truncate(most);
        all.reverse();
        take(all)?;
        Ok(is_at_limit)
    }
}
