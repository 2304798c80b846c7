//! What orders have ended of one user's.

use super::Pool;
use anyhow::Result;
use janitor_domain::act::order::Order;
use janitor_domain::act::outcome::Outcome;
use janitor_domain::record::history::Loss;
use jiff::Timestamp;
use sqlx::types::Json;

const MOST_ORDERS: i64 = 1000;

/// From the newest orders on every node but one, oldest first.
pub async fn of(pool: &Pool, user: &str, since: Timestamp, but_on: &str) -> Result<Vec<Loss>> {
    let select = sqlx::query!(
        r#"SELECT to_jsonb(created_at) AS "at!: Json<Timestamp>", node, body AS "order: Json<Order>",
            outcome AS "outcome!: Json<Outcome>"
        FROM orders
        WHERE created_at >= $2::text::timestamptz AND node <> $3 AND outcome IS NOT NULL
            AND jsonb_path_exists(
                body, '$.targets[*] ? (@.owner == $user || @.processes[*].user == $user)',
                jsonb_build_object('user', $1::text)
            )
        ORDER BY created_at DESC LIMIT $4"#,
        user,
        since.to_string(),
        but_on,
        MOST_ORDERS
    );
    let mut losses = Vec::new();
    for row in select.fetch_all(pool).await?.into_iter().rev() {
        let order = Order {
            node: row.node,
            ..row.order.0
        };
        let all = Loss::of_order(order, &row.outcome, row.at.0);
        losses.extend(all.into_iter().filter(|loss| loss.group.is_of_user(user)));
    }
    Ok(losses)
}
