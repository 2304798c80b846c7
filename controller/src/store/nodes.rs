//! Nodes as they are now.

use super::{Connection, Pool, holdings, identities, orders, usage};
use anyhow::Result;
use janitor_domain::access::Role;
use janitor_domain::policy::Policy;
use janitor_domain::report::holding::{Ending, Gap};
use janitor_domain::report::pending::Countdown;
use janitor_domain::report::{Group, Node, Report, Verdict};
use jiff::Timestamp;
use sqlx::{PgExecutor, types::Json};
use std::collections::BTreeMap;

/// So many are read in one statement, which bounds the memory that a list of the fleet takes.
pub const AT_ONCE: usize = 200;

struct Row {
    name: String,
    online: bool,
    last_seen: Option<Json<Timestamp>>,
    agent_version: String,
    labels: Json<BTreeMap<String, String>>,
    paused: bool,
    capabilities: Vec<String>,
    report: Json<Report>,
    uptime_ms: i64,
    observed_ms: i64,
    groups: Json<Vec<(u64, Group)>>,
    countdowns: Option<Json<Vec<Countdown>>>,
    events_set_aside: i64,
    set_aside_cause: Option<String>,
}

/// Adds the node if it is new, and locks its row.
pub async fn ensure(db: &mut Connection, name: &str) -> Result<()> {
    sqlx::query!(
        "INSERT INTO nodes (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET name = $1",
        name
    )
    .execute(db)
    .await?;
    Ok(())
}

pub async fn names(pool: &Pool) -> Result<Vec<String>> {
    Ok(sqlx::query_scalar!("SELECT name FROM nodes ORDER BY name")
        .fetch_all(pool)
        .await?)
}

/// The first of these that is no node's name. With `ever`, a node that was removed counts.
pub async fn first_unknown(pool: &Pool, names: &[String], ever: bool) -> Result<Option<String>> {
    let select = sqlx::query_scalar!(
        r#"SELECT asked AS "asked!" FROM unnest($1::text[]) asked
        WHERE NOT EXISTS (SELECT FROM nodes WHERE name = asked)
            AND NOT ($2 AND EXISTS (SELECT FROM memberships WHERE node = asked))
        LIMIT 1"#,
        names,
        ever
    );
    Ok(select.fetch_optional(pool).await?)
}

fn words(verdicts: &[Verdict]) -> Vec<&str> {
    verdicts.iter().map(|verdict| verdict.word()).collect()
}

/// The nodes that have a group with one of these verdicts.
pub async fn having(db: impl PgExecutor<'_>, verdicts: &[Verdict]) -> Result<Vec<String>> {
    let select = sqlx::query_scalar!(
        "SELECT DISTINCT node FROM groups WHERE verdict = ANY($1) ORDER BY node",
        words(verdicts) as _
    );
    Ok(select.persistent(false).fetch_all(db).await?)
}

/// The named nodes, with their groups that have one of these verdicts.
pub async fn load(
    db: impl PgExecutor<'_>,
    names: &[String],
    verdicts: &[Verdict],
) -> Result<Vec<Node>> {
    select(db, names, verdicts, &[], false).await
}

/// The same, as a brief list has them: without the active groups, whose owners each GPU names.
pub async fn load_brief(pool: &Pool, names: &[String], verdicts: &[Verdict]) -> Result<Vec<Node>> {
    select(pool, names, verdicts, &[], true).await
}

/// The nodes that have a group which this policy may select, with those groups.
pub async fn for_policy(db: &mut Connection, policy: &Policy) -> Result<Vec<Node>> {
    let (mut verdicts, if_stalled) = (policy.verdicts(), policy.verdicts_only_if_stalled());
    verdicts.retain(|verdict| !if_stalled.contains(verdict));
    let stalled =
        sqlx::query_scalar!("SELECT node FROM groups WHERE body->>'stalled_ms' IS NOT NULL");
    let mut names = stalled.fetch_all(&mut *db).await?;
    names.extend(having(&mut *db, &verdicts).await?);
    select(db, &names, &verdicts, &if_stalled, false).await
}

async fn select(
    db: impl PgExecutor<'_>,
    names: &[String],
    verdicts: &[Verdict],
    if_stalled: &[Verdict],
    is_brief: bool,
) -> Result<Vec<Node>> {
    let select = sqlx::query_as!(
        Row,
        r#"SELECT name, EXISTS (SELECT FROM online_nodes WHERE name = nodes.name OFFSET 0) AS "online!",
            to_jsonb(last_seen) AS "last_seen: _", agent_version, labels AS "labels: _", paused, capabilities,
            coalesce(CASE WHEN $3 THEN brief ELSE reports.body::json END, '{}') AS "report!: _", uptime_ms, observed_ms,
            (
                SELECT coalesce(json_agg(json_build_array(groups.observed_ms, body)), '[]') FROM (
                    SELECT * FROM groups WHERE node = name AND verdict <> 'active' AND verdict = ANY($2)
                    UNION ALL
                    SELECT * FROM groups WHERE node = name AND verdict = 'active' AND 'active' = ANY($2) AND NOT $3
                    UNION ALL
                    SELECT * FROM groups
                    WHERE node = name AND body->>'stalled_ms' IS NOT NULL AND array_position($4::text[], verdict) > 0 AND $4 <> '{}'
                ) groups
            ) AS "groups!: _",
            (SELECT body FROM countdowns WHERE node = name) AS "countdowns: _",
            (SELECT count(*) FROM set_aside_events WHERE node = name AND NOT dismissed) AS "events_set_aside!",
            (
                SELECT cause FROM set_aside_events WHERE node = name AND NOT dismissed ORDER BY id DESC LIMIT 1
            ) AS set_aside_cause
        FROM nodes LEFT JOIN reports ON node = name WHERE name = ANY($1) ORDER BY name"#,
        names,
        words(verdicts) as _,
        is_brief,
        words(if_stalled) as _
    );
    let rows: Vec<Row> = select.fetch_all(db).await?;
    Ok(rows.into_iter().map(Row::into_node).collect())
}

/// The same for any number of nodes, of which only a few are in memory at once.
pub async fn visit(
    pool: &Pool,
    names: &[String],
    verdicts: &[Verdict],
    mut take: impl FnMut(Node),
) -> Result<()> {
    for some in names.chunks(AT_ONCE) {
        load(pool, some, verdicts)
            .await?
            .into_iter()
            .for_each(&mut take);
    }
    Ok(())
}

impl Row {
    fn into_node(self) -> Node {
        let (uptime_ms, observed_ms) = (self.uptime_ms as u64, self.observed_ms as u64);
        let mut groups: Vec<_> = self
            .groups
            .0
            .into_iter()
            .map(|(sent_ms, group)| group.aged(observed_ms.saturating_sub(sent_ms)))
            .collect();
        groups.sort_by_key(|group| {
            group
                .processes
                .first()
                .map(|eldest| (eldest.start_ticks, eldest.pid))
        });
        let mut report = Report {
            uptime_ms,
            observed_ms,
            groups,
            ..self.report.0
        };
        if let (Some(Json(countdowns)), Some(Json(now))) = (&self.countdowns, &self.last_seen) {
            report.show_pending(countdowns, *now);
        }
        if let Some(cause) = self.set_aside_cause {
            report.partial = true;
            report.problems.push(format!(
                "{} could not be stored ({cause}): see `janitor-controller set-aside`",
                janitor_domain::text::count(self.events_set_aside as usize, "event")
            ));
        }
        Node {
            name: self.name,
            online: self.online,
            last_seen: self.last_seen.map(|at| at.0),
            agent_version: self.agent_version,
            labels: self.labels.0,
            paused: self.paused,
            capabilities: self.capabilities.into_iter().collect(),
            is_relayed: false,
            report,
        }
    }
}

/// Records the node's present silence as a gap, since no agent will tell of it, and returns its end.
pub async fn close_silence(db: &mut Connection, node: &str) -> Result<Timestamp> {
    let select = sqlx::query!(
        r#"SELECT to_jsonb(last_seen) AS "last_seen: Json<Timestamp>", to_jsonb(now()) AS "now!: Json<Timestamp>"
        FROM nodes WHERE name = $1"#,
        node
    );
    let row = select.fetch_one(&mut *db).await?;
    let to = row.now.0;
    if let Some(Json(from)) = row.last_seen {
        usage::forget_from(db, from).await?;
        holdings::add_gap(db, node, &Gap { from, to }).await?;
    }
    Ok(to)
}

/// Its history and its audit entries stay.
pub async fn remove(db: &mut Connection, node: &str) -> Result<()> {
    ensure(db, node).await?;
    identities::revoke(db, Role::Agent, node).await?;
    orders::abandon(db, node).await?;
    let now = close_silence(db, node).await?;
    holdings::end_all(db, node, now, Ending::NodeRemoved).await?;
    sqlx::query!(
        "UPDATE memberships SET removed_at = now() WHERE node = $1 AND removed_at IS NULL",
        node
    )
    .execute(&mut *db)
    .await?;
    sqlx::query!("DELETE FROM nodes WHERE name = $1", node)
        .execute(db)
        .await?;
    Ok(())
}
