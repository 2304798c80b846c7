//! Adds usage up from the holdings themselves.

use crate::store::Connection;
use anyhow::Result;
use futures_util::TryStreamExt;
use janitor_domain::observe::job::Job;
use janitor_domain::record::breakdown::{Breakdown, Whose};
use janitor_domain::record::usage::{By, Interval, Stretch, Tally, Usage, merge};
use janitor_domain::report::Verdict;
use std::collections::HashMap;

/// By node.
type Gaps = HashMap<String, Vec<Interval>>;

/// A holding. Times are in milliseconds since 1970.
struct Row {
    owner: String,
    node: String,
    /// As `kind:id`, or empty.
    job: String,
    gpu: i32,
    uuid: String,
    job_names: Vec<String>,
    ended_at: Option<i64>,
    freed_bytes: Option<i64>,
    /// The start, verdict and bytes of each, in order.
    segments: Vec<(i64, String, Option<i64>)>,
}

/// `gaps` must cover the window.
pub async fn tally(
    db: &mut Connection,
    groupings: &[By],
    own_names: Option<&Breakdown>,
    window: Interval,
    gaps: &Gaps,
) -> Result<Vec<(By, Usage)>> {
    let mut tallies = Vec::from_iter(groupings.iter().map(|by| (*by, Tally::new(window, gaps))));
    let select = sqlx::query_as!(
        Row,
        r#"SELECT owner AS "owner!", node AS "node!", concat_ws(':', job->>'kind', job->>'id') AS "job!",
            gpu AS "gpu!", uuid AS "uuid!", job_names AS "job_names!", epoch_ms(ended_at) AS ended_at,
            CASE WHEN ended_at <= at_ms($2) THEN freed_bytes END AS freed_bytes,
            ARRAY(
                SELECT ROW(epoch_ms(started_at), verdict, bytes) FROM segments WHERE holding_id = id ORDER BY event
            ) AS "segments!: _"
        FROM holdings_between(at_ms($1), at_ms($2)) WHERE ended_at > at_ms($1) OR ended_at IS NULL"#,
        window.0,
        window.1
    );
    let mut rows = select.fetch(db);
    while let Some(row) = rows.try_next().await? {
        let own_name = match own_names.map(|breakdown| row.account(breakdown)) {
            Some(None) => continue,
            name => name.flatten(),
        };
        for (by, tally) in &mut tallies {
            let name = match by {
                By::User => own_name.as_ref().unwrap_or(&row.owner),
                By::Node => &row.node,
                By::Job => &row.job,
            };
            row.add_to(tally, name)?;
        }
    }
    Ok(tallies
        .into_iter()
        .flat_map(|(by, tally)| tally.finish(by).into_iter().map(move |usage| (by, usage)))
        .collect())
}

impl Row {
    /// `None` if a filter leaves it out.
    fn account(&self, breakdown: &Breakdown) -> Option<String> {
        let job = self.job.split_once(':').and_then(|(kind, id)| {
            Some(Job {
                kind: kind.parse().ok()?,
                id: id.to_owned(),
            })
        });
        breakdown.account(&Whose {
            owner: &self.owner,
            node: &self.node,
            gpu: self.gpu as u32,
            uuid: &self.uuid,
            job: job.as_ref(),
            job_names: &self.job_names,
        })
    }

    fn add_to(&self, tally: &mut Tally, name: &str) -> Result<()> {
        let end = self.ended_at.unwrap_or(i64::MAX);
        let ends = self
            .segments
            .iter()
            .skip(1)
            .map(|(start, ..)| end.min(*start));
        let mut before_parking = None;
        for ((from, verdict, bytes), to) in self.segments.iter().zip(ends.chain([end])) {
            let stretch = Stretch {
                name,
                node: &self.node,
                gpu: &self.uuid,
                verdict: verdict.parse().map_err(anyhow::Error::msg)?,
                bytes: bytes.map(|bytes| bytes as u64),
                time: (*from, to),
            };
            tally.add(&stretch);
            match (stretch.verdict, before_parking.zip(stretch.bytes)) {
                (Verdict::Parked, Some((before, left))) if before > left => {
                    tally.add_parked(&Stretch {
                        bytes: Some(before - left),
                        ..stretch
                    })
                }
                (Verdict::Parked | Verdict::Unknown, _) => {}
                _ => before_parking = stretch.bytes,
            }
        }
        if let Some(bytes) = self.freed_bytes {
            tally.add_reclaimed(name, bytes as u64);
        }
        Ok(())
    }
}

/// For each node that was in the fleet in the window: its gaps, and the time before, between and after.
pub async fn gaps(db: &mut Connection, (from, to): Interval) -> Result<Gaps> {
    let select = sqlx::query!(
        r#"WITH member AS (
            SELECT * FROM memberships WHERE joined_at < at_ms($2) AND (removed_at IS NULL OR removed_at > at_ms($1))
        )
        SELECT node AS "node!",
            coalesce(epoch_ms(lag(removed_at) OVER (PARTITION BY node ORDER BY joined_at)), $1) AS "from!",
            epoch_ms(joined_at) AS "to!"
        FROM member
        UNION ALL
        SELECT node, epoch_ms(max(removed_at)), $2 FROM member GROUP BY node HAVING every(removed_at IS NOT NULL)
        UNION ALL
        SELECT node, epoch_ms(started_at), coalesce(epoch_ms(ended_at), $2) FROM all_gaps
        WHERE started_at < at_ms($2) AND (ended_at IS NULL OR ended_at > at_ms($1))
            AND node IN (SELECT node FROM member)"#,
        from,
        to
    );
    let mut gaps = HashMap::<_, Vec<_>>::new();
    for gap in select.fetch_all(db).await? {
        gaps.entry(gap.node)
            .or_default()
            .extend((gap.from < gap.to).then_some((gap.from, gap.to)));
    }
    Ok(gaps
        .into_iter()
        .map(|(node, gaps)| (node, merge(gaps)))
        .collect())
}
