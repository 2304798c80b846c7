//! A long history, written straight into the database, and the reports that read it.

use crate::measure::report;
use crate::pretender::{ORPHAN_EVERY, USERS, name};
use anyhow::Result;
use janitor_tests::Controller;
use janitor_tests::fetch::{Browser, link};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

/// Spread evenly over 399 days, the nodes and the users. Each lasts up to four hours, has a job of its
/// own, and has two segments. Only the last 65 days are left for the controller to sum.
pub async fn fill(url: &str, holdings: usize, nodes: usize) -> Result<()> {
    let mut db = PgConnection::connect(url).await?;
    let indexes = "SELECT indexname::text, indexdef FROM pg_indexes WHERE tablename = 'holdings' AND indexdef NOT LIKE '%UNIQUE%'";
    let indexes: Vec<(String, String)> = sqlx::query_as(indexes).fetch_all(&mut db).await?;
    let rows = format!(
        "SET session_replication_role = replica; SET maintenance_work_mem = '1GB';
         INSERT INTO memberships SELECT 'node' || to_char(n, 'FM00000'), now() - interval '399 days' FROM generate_series(0, {nodes} - 1) n;
         INSERT INTO usage_days SELECT (now() AT TIME ZONE 'UTC')::date - n FROM generate_series(66, 400) n ON CONFLICT DO NOTHING;
         INSERT INTO holdings (node, boot_id, group_id, gpu, uuid, owner, job, command, pids, started_at, ended_at, peak_bytes, ending)
         SELECT 'node' || lpad((n * 7919 % {nodes})::text, 5, '0'), 'earlier', n::text, n % 8, 'GPU-51b00000-0000-0000-0000-00000000000' || n % 8,
             'user' || n * 31 / 7 % {USERS}, jsonb_build_object('kind', 'slurm', 'id', n::text), 'python train.py --config configs/run-' || n || '.yaml',
             ARRAY[n % 30000, n % 30000 + 1], at, at + (1 + n % 240) * interval '1 minute', (4 + n % 30) << 30, 'released'
         FROM generate_series(1, {holdings}::bigint) n,
             LATERAL (SELECT now() - interval '5 hours' - interval '398 days' * (1 - n::float8 / {holdings}) AS at) start;
         INSERT INTO segments SELECT id, event, started_at + (event - 1) * interval '40 seconds',
             CASE WHEN event = 2 AND id % 50 = 0 THEN 'orphan' ELSE 'active' END, NULL, true, peak_bytes / (3 - event)
         FROM holdings, LATERAL (VALUES (1 + 0 * id), (2)) AS events (event)"
    );
    let drops = indexes.iter().map(|(name, _)| format!("DROP INDEX {name}"));
    let creates = indexes.iter().map(|(_, definition)| definition.clone());
    for statement in drops
        .chain([rows])
        .chain(creates)
        .chain(["VACUUM ANALYZE", "CHECKPOINT"].map(str::to_owned))
    {
        sqlx::raw_sql(AssertSqlSafe(statement))
            .execute(&mut db)
            .await?;
    }
    Ok(())
}

pub async fn number(url: &str, query: &'static str) -> Result<i64> {
    Ok(sqlx::query_scalar(query)
        .fetch_one(&mut PgConnection::connect(url).await?)
        .await?)
}

pub fn read(controller: &Controller, nodes: usize) {
    let lines = |words: &str, least: usize| {
        let lines = controller.ctl(words).exits(0).stdout.lines().count();
        assert!(lines > least, "{words} printed {lines} lines");
    };
    report("history for one node", 21, |run| {
        lines(&format!("history {}", name(run * 397 % nodes)), 16)
    });
    report("history for one user", 21, |run| {
        lines(&format!("history --user user{run}"), 1)
    });
    report("history for one node, 100 days ago", 21, |run| {
        lines(&format!("history {} --at 100d", name(run * 389 % nodes)), 0)
    });
    report("ps --verdict orphan", 21, |_| {
        lines("ps --verdict orphan", nodes / ORPHAN_EVERY)
    });
    report("usage --by user, over 30 days", 7, |_| {
        lines("usage --by user", 1)
    });
    report("history for the fleet, 100 to 300 days ago", 21, |run| {
        lines(&format!("history --at {}d", 100 + 10 * run), 1)
    });
    report("nodes", 7, |_| lines("nodes", nodes));
    report("status", 7, |_| lines("status", 1));
    report("free", 7, |_| lines("free", 20));
    let browser = Browser::new(controller).log_in(&link(controller.ctl("web")));
    report("the fleet page", 7, |_| {
        browser.get("/").shows(200, "/nodes/node")
    });
}
