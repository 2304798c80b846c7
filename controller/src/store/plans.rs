//! Plans are stored, so that exactly what was shown is what gets approved.

use super::audit::AuditRow;
use super::{Pool, orders, policies};
use anyhow::Result;
use janitor_domain::act::order::{Approval, Order};
use janitor_domain::act::plan;
use janitor_domain::act::plan::{NodePlan, Plan};
use janitor_domain::act::request::Request;
use janitor_domain::record::history::AuditAction;
use janitor_proto::secret;
use sqlx::types::Json;

struct Row {
    request: Json<Request>,
    nodes: Json<Vec<NodePlan>>,
    orders: Option<Vec<i64>>,
    age_ms: i64,
}

pub async fn add(pool: &Pool, key_digest: &[u8], request: &Request, plan: &Plan) -> Result<()> {
    let with_work: Vec<_> = plan
        .nodes
        .iter()
        .filter(|node| node.has_work() || node.refusal().is_some())
        .collect();
    let insert = sqlx::query!(
        "INSERT INTO plans (id, made_by, request, nodes) VALUES ($1, $2, $3, $4)",
        &plan.id,
        key_digest,
        Json(request) as _,
        Json(with_work) as _
    );
    insert.execute(pool).await?;
    Ok(())
}

/// This key's plan, unless it has been approved already.
pub async fn waiting(
    pool: &Pool,
    key_digest: &[u8],
    id: &str,
) -> Result<Option<(Request, Vec<NodePlan>)>> {
    let select = sqlx::query!(
        r#"SELECT request AS "request: Json<Request>", nodes AS "nodes: Json<Vec<NodePlan>>"
        FROM plans WHERE id = $1 AND made_by = $2 AND orders IS NULL"#,
        id,
        key_digest
    );
    let row = select.fetch_optional(pool).await?;
    Ok(row.map(|row| (row.request.0, row.nodes.0)))
}

pub enum Approved {
    Orders(Vec<u64>),
    /// Or it was never this person's.
    Expired,
    TooManyResets,
}

/// Commits one order a node, once.
pub async fn approve(pool: &Pool, by: &str, key_digest: &[u8], id: &str) -> Result<Approved> {
    let mut db = pool.begin().await?;
    let select = sqlx::query_as!(
        Row,
        r#"SELECT request AS "request: _", nodes AS "nodes: _", orders,
            (extract(epoch FROM now() - made_at) * 1000)::bigint AS "age_ms!"
        FROM plans WHERE id = $1 AND made_by = $2 AND made_at > now() - $3::interval FOR UPDATE"#,
        id,
        key_digest,
        plan::LIFETIME.duration() as _
    );
    let Some(row): Option<Row> = select.fetch_optional(&mut *db).await? else {
        return Ok(Approved::Expired);
    };
    let mut ids = row.orders.clone().unwrap_or_default();
    if row.orders.is_none() {
        let (grace_ms, Request { action, reason, .. }) = (row.request.0.grace().0, row.request.0);
        if action.may_reset() {
            policies::lock(&mut db).await?;
            let limits = policies::in_force(&mut *db).await?.limits;
            if !orders::has_room_for_reset(&mut db, &limits).await? {
                let node = row.nodes.first().map(|plan| plan.node.as_str());
                let entry = AuditRow::new(
                    by,
                    AuditAction::Refusal.word(),
                    "not reset: the fleet is at its limit of resets",
                );
                AuditRow {
                    node,
                    reason: &reason,
                    ..entry
                }
                .write(&mut db)
                .await?;
                db.commit().await?;
                return Ok(Approved::TooManyResets);
            }
        }
        let approval = Approval {
            by: by.to_owned(),
            reason,
            grace_ms,
            plan_age_ms: row.age_ms.max(0) as u64,
        };
        for node in row.nodes.0 {
            if let Some((summary, groups)) = node.refusal() {
                let entry = AuditRow::new(by, AuditAction::Refusal.word(), &summary);
                AuditRow {
                    node: Some(&node.node),
                    reason: &approval.reason,
                    groups: &groups,
                    ..entry
                }
                .write(&mut db)
                .await?;
            }
            if node.has_work() {
                ids.push(
                    orders::add(&mut db, &Order::new(secret::random(), node, &approval)).await?
                        as i64,
                );
            }
        }
        sqlx::query!("UPDATE plans SET orders = $2 WHERE id = $1", id, &ids)
            .execute(&mut *db)
            .await?;
    }
    db.commit().await?;
    Ok(Approved::Orders(
        ids.into_iter().map(|id| id as u64).collect(),
    ))
}

pub async fn expire(pool: &Pool) -> Result<()> {
    sqlx::query!(
        "DELETE FROM plans WHERE made_at < now() - $1::interval",
        plan::LIFETIME.duration() as _
    )
    .execute(pool)
    .await?;
    Ok(())
}
