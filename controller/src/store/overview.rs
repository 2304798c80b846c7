//! The fleet in a few figures, for the metrics and the web page. Offline nodes count only as offline.

use super::Pool;
use anyhow::Result;
use janitor_domain::act::outcome::Status;
use janitor_domain::report::Verdict;
use serde::Deserialize;
use sqlx::types::Json;
use std::collections::BTreeMap;

#[derive(Deserialize)]
pub struct Overview {
    pub online: u64,
    pub offline: u64,
    pub maintenance: u64,
    pub gpus: u64,
    pub gpus_needing_recovery: u64,
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub unexplained_bytes: u64,
    /// How many groups, and their bytes.
    verdicts: BTreeMap<Verdict, (u64, u64)>,
    /// What waits in RAM.
    pub parked_bytes: u64,
    pub oldest_orphan_ms: u64,
    pub outcomes: BTreeMap<Status, u64>,
    pub freed_bytes: u64,
    pub open_orders: u64,
    pub notices_waiting: u64,
    pub events_set_aside: u64,
    pub paused: bool,
    pub tripped: bool,
}

impl Overview {
    pub fn groups(&self, verdict: Verdict) -> u64 {
        self.verdicts.get(&verdict).map_or(0, |(groups, _)| *groups)
    }

    pub fn bytes(&self, verdict: Verdict) -> u64 {
        self.verdicts.get(&verdict).map_or(0, |(_, bytes)| *bytes)
    }
}

/// Sums are capped, so that one node's wild figures cannot spoil the page for all.
pub async fn read(pool: &Pool) -> Result<Overview> {
    let select = sqlx::query_scalar!(
        r#"SELECT to_jsonb(figures) AS "overview!: Json<Overview>" FROM (
             SELECT count(*) FILTER (WHERE maintenance IS NOT TRUE) AS online, count(*) FILTER (WHERE maintenance) AS maintenance,
                 (SELECT count(*) FROM nodes) - count(*) AS offline,
                 coalesce(sum(gpus), 0) AS gpus, coalesce(sum(gpus_needing_recovery), 0) AS gpus_needing_recovery,
                 least(coalesce(sum(total_bytes), 0), 1e18) AS total_bytes, least(coalesce(sum(used_bytes), 0), 1e18) AS used_bytes,
                 least(coalesce(sum(unexplained_bytes), 0), 1e18) AS unexplained_bytes,
                 (SELECT coalesce(jsonb_object_agg(verdict, pair), '{}') FROM (
                     SELECT verdict, jsonb_build_array(count(*), least(sum(bytes), 1e18)) AS pair
                     FROM groups JOIN online_nodes ON name = node WHERE verdict <> 'active' GROUP BY verdict) sums)
                     || jsonb_build_object('active', jsonb_build_array(
                         coalesce(sum(active_groups), 0), least(coalesce(sum(active_bytes), 0), 1e18))) AS verdicts,
                 (SELECT greatest(max((body->>'verdict_ms')::bigint + nodes.observed_ms - groups.observed_ms), 0)
                     FROM groups JOIN nodes ON name = node JOIN online_nodes USING (name)
                     WHERE verdict = 'orphan' AND (bytes > 0 OR body @? '$.processes[*].descriptors[*]')) AS oldest_orphan_ms,
                 (SELECT least(coalesce(sum((share->>'bytes')::bigint), 0), 1e18)
                     FROM groups JOIN online_nodes ON name = node, jsonb_path_query(body, '$.parked.memory[*]') share
                     WHERE verdict = 'parked') AS parked_bytes,
                 (SELECT coalesce(jsonb_object_agg(status, orders), '{}') FROM outcome_totals) AS outcomes,
                 (SELECT least(coalesce(sum(freed_bytes), 0), 1e19) FROM outcome_totals) AS freed_bytes,
                 (SELECT count(*) FROM orders WHERE outcome IS NULL) AS open_orders,
                 (SELECT count(*) FROM deliveries) AS notices_waiting,
                (SELECT count(*) FROM set_aside_events WHERE NOT dismissed) AS events_set_aside,
                 (SELECT paused FROM switches) AS paused, (SELECT tripped_at IS NOT NULL FROM switches) AS tripped
             FROM online_nodes LEFT JOIN reports ON node = name
         ) figures"#
    );
    let Json(overview) = select.fetch_one(pool).await?;
    Ok(overview)
}
