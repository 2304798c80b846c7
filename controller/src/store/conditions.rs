//! The part of history that is nobody's holding: unexplained memory, maintenance, and times without figures.
//!
//! A condition begins with the first report that shows it, and ends with the first that does not. If that
//! report follows a gap, it ends where the gap began, as a holding does.

use super::{Connection, Pool};
use anyhow::Result;
use janitor_domain::act::reset::is_held;
use janitor_domain::record::changes::has_drifted;
use janitor_domain::report::holding::ConditionKind;
use janitor_domain::report::{Gpu, Report};
use janitor_domain::text::units::Span;
use jiff::Timestamp;

const PRUNED_AT_ONCE: i64 = 2000;

/// A condition that a report shows, on one GPU or on the whole node.
type Shown<'a> = (ConditionKind, Option<&'a Gpu>);

struct Open {
    id: i64,
    kind: String,
    uuid: Option<String>,
    bytes: Option<i64>,
}

impl Open {
    fn is(&self, (kind, gpu): Shown<'_>) -> bool {
        self.kind == kind.word() && self.uuid.as_ref() == gpu.map(|gpu| &gpu.uuid)
    }
}

fn shown_by(report: &Report) -> Vec<Shown<'_>> {
    if report.maintenance {
        return vec![(ConditionKind::Maintenance, None)];
    }
    let lacks_figures = |gpu: &Gpu| gpu.used_bytes.is_none();
    let may_have_gpus = report.partial || !report.gpus.is_empty();
    if may_have_gpus && report.gpus.iter().all(lacks_figures) {
        return vec![(ConditionKind::NoFigures, None)];
    }
    let of_gpu = |gpu| {
        if lacks_figures(gpu) {
            Some((ConditionKind::NoFigures, Some(gpu)))
        } else {
            is_held(gpu).then_some((ConditionKind::Unexplained, Some(gpu)))
        }
    };
    report.gpus.iter().filter_map(of_gpu).collect()
}

pub async fn record(db: &mut Connection, node: &str, event: u64, report: &Report) -> Result<()> {
    let (open, shown) = (read_open(db, node).await?, shown_by(report));
    let gone = open
        .iter()
        .filter(|old| !shown.iter().any(|it| old.is(*it)));
    let gone: Vec<_> = gone.map(|old| old.id).collect();
    if !gone.is_empty() {
        end(db, node, &gone, report.at).await?;
    }
    for (kind, gpu) in shown {
        let (id, last_bytes) = match open.iter().find(|old| old.is((kind, gpu))) {
            Some(old) => (old.id, old.bytes.map(|bytes| bytes as u64)),
            None => (begin(db, node, (kind, gpu), report.at).await?, None),
        };
        if let Some(bytes) = gpu.and_then(|gpu| gpu.unexplained_bytes)
            && has_drifted(last_bytes, Some(bytes))
        {
            add_size(db, id, event, report.at, bytes).await?;
        }
    }
    Ok(())
}

/// `now` is the end of the node's silence.
pub async fn end_all(db: &mut Connection, node: &str, now: Timestamp) -> Result<()> {
    let open = read_open(db, node).await?;
    let ids: Vec<_> = open.iter().map(|old| old.id).collect();
    end(db, node, &ids, now).await
}

/// The nodes that have had unexplained memory for at least this long, each with since when, and with no
/// time those that have any other condition.
pub async fn open_for(pool: &Pool, span: Span) -> Result<Vec<(String, Option<Timestamp>)>> {
    let select = sqlx::query!(
        r#"SELECT node, to_jsonb(min(started_at) FILTER (WHERE kind = 'unexplained')) AS "since: sqlx::types::Json<Timestamp>"
        FROM conditions WHERE ended_at IS NULL AND (kind <> 'unexplained' OR started_at < now() - $1::interval)
        GROUP BY node"#,
        span.duration() as _
    );
    let rows = select.fetch_all(pool).await?.into_iter();
    Ok(rows
        .map(|row| (row.node, row.since.map(|it| it.0)))
        .collect())
}

async fn read_open(db: &mut Connection, node: &str) -> Result<Vec<Open>> {
    let select = sqlx::query_as!(
        Open,
        "SELECT id, kind, uuid,
            (SELECT bytes FROM condition_sizes WHERE condition_id = id ORDER BY event DESC LIMIT 1) AS bytes
        FROM conditions WHERE node = $1 AND ended_at IS NULL",
        node
    );
    Ok(select.fetch_all(db).await?)
}

async fn begin(db: &mut Connection, node: &str, shown: Shown<'_>, at: Timestamp) -> Result<i64> {
    let (kind, gpu) = shown;
    let insert = sqlx::query_scalar!(
        "INSERT INTO conditions (node, kind, gpu, uuid, started_at)
        VALUES ($1, $2, $3::bigint, $4, $5::text::timestamptz) RETURNING id",
        node,
        kind.word(),
        gpu.map(|gpu| i64::from(gpu.index)),
        gpu.map(|gpu| gpu.uuid.as_str()),
        at.to_string()
    );
    Ok(insert.fetch_one(db).await?)
}

async fn add_size(
    db: &mut Connection,
    id: i64,
    event: u64,
    at: Timestamp,
    bytes: u64,
) -> Result<()> {
    let insert = sqlx::query!(
        "INSERT INTO condition_sizes (condition_id, event, started_at, bytes)
        VALUES ($1, $2, $3::text::timestamptz, $4) ON CONFLICT DO NOTHING",
        id,
        event as i64,
        at.to_string(),
        bytes as i64
    );
    insert.execute(db).await?;
    Ok(())
}

async fn end(db: &mut Connection, node: &str, ids: &[i64], at: Timestamp) -> Result<()> {
    let update = sqlx::query!(
        "UPDATE conditions SET ended_at = greatest(started_at, coalesce(
            (SELECT min(started_at) FROM gaps WHERE node = $1 AND ended_at = $3::text::timestamptz),
            $3::text::timestamptz))
        WHERE id = ANY($2)",
        node,
        ids,
        at.to_string()
    );
    update.execute(db).await?;
    Ok(())
}

/// In short transactions, which lock only rows that have ended.
pub async fn prune(pool: &Pool, kept_for: Span) -> Result<()> {
    loop {
        let delete = sqlx::query!(
            "DELETE FROM conditions WHERE id IN (
                SELECT id FROM conditions WHERE ended_at < now() - $1::interval LIMIT $2 FOR UPDATE SKIP LOCKED)",
            kept_for.duration() as _,
            PRUNED_AT_ONCE,
        );
        if delete.execute(pool).await?.rows_affected() == 0 {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ConditionKind::{Maintenance, NoFigures, Unexplained};
    use janitor_domain::text::units::MIB;

    fn shown(
        unexplained_mib: &[Option<u64>],
        change: fn(&mut Report),
    ) -> Vec<(ConditionKind, Option<u32>)> {
        let gpu = |(index, mib): (u32, &Option<u64>)| Gpu {
            index,
            used_bytes: mib.map(|mib| mib * MIB),
            unexplained_bytes: mib.map(|mib| mib * MIB),
            ..Gpu::default()
        };
        let mut report = Report {
            gpus: (0..).zip(unexplained_mib).map(gpu).collect(),
            ..Report::default()
        };
        change(&mut report);
        let shown = shown_by(&report).into_iter();
        shown
            .map(|(kind, gpu)| (kind, gpu.map(|gpu| gpu.index)))
            .collect()
    }

    #[test]
    fn the_drivers_overhead_and_unified_memory_are_not_unexplained() {
        assert_eq!(
            shown(&[Some(256), Some(257)], |_| ()),
            [(Unexplained, Some(1))]
        );
        assert_eq!(
            shown(&[Some(4096)], |it| it.gpus[0].unified_memory = true),
            []
        );
    }

    #[test]
    fn what_hides_every_gpu_is_one_condition_of_the_node() {
        assert_eq!(shown(&[Some(0), None], |_| ()), [(NoFigures, Some(1))]);
        assert_eq!(shown(&[None, None], |_| ()), [(NoFigures, None)]);
        assert_eq!(
            shown(&[None, None], |it| it.maintenance = true),
            [(Maintenance, None)]
        );
        assert_eq!(shown(&[], |it| it.partial = true), [(NoFigures, None)]);
        assert_eq!(shown(&[], |_| ()), []);
    }
}
