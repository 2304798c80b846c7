//! The queue of notices and their deliveries.

use super::{Connection, Pool, audit};
use anyhow::Result;
use janitor_domain::policy::warning::Channel;
use janitor_domain::record::history::AuditAction;
use janitor_domain::record::notice::Notice;
use janitor_domain::record::receipt::Fate;
use janitor_domain::text;
use jiff::Timestamp;
use sqlx::{PgExecutor, types::Json};
use std::time::Duration;

/// Its deliveries go down a node's link.
pub const TERMINAL: &str = "terminal";

pub const MAIL: &str = "mail";
pub const POD_EVENT: &str = "pod event";

pub struct Delivery {
    pub id: i64,
    pub recipient: String,
    pub body: Json<Notice>,
    pub created_at: Json<Timestamp>,
    /// The database's clock.
    pub now: Json<Timestamp>,
    pub warning: Option<Json<Warning>>,
    /// These two are of a warning only.
    pub job_has_gone: bool,
    /// Another channel that the rule waits for has taken it already.
    pub period_has_begun: bool,
}

/// A notice for a node's terminals.
pub struct Message {
    pub id: i64,
    pub body: Json<Notice>,
}

/// Which step of policy a warning belongs to.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Warning {
    pub group_id: String,
    pub episode: String,
    pub rule: String,
    pub warn_ms: u64,
    pub waits_for: Vec<Channel>,
}

pub async fn add(db: &mut Connection, notice: &Notice) -> Result<()> {
    add_with(db, notice, None).await
}

pub async fn add_with(
    db: &mut Connection,
    notice: &Notice,
    warning: Option<Warning>,
) -> Result<()> {
    let insert = sqlx::query!(
        "INSERT INTO notices (body, warning) VALUES ($1, $2)",
        Json(notice) as _,
        warning.map(Json) as _
    );
    insert.execute(db).await?;
    Ok(())
}

/// `receivers` gives the channel and the recipient of each delivery.
pub async fn address(
    pool: &Pool,
    receivers: impl Fn(&Notice) -> Vec<(String, String)>,
) -> Result<()> {
    let mut db = pool.begin().await?;
    let take = sqlx::query!(
        r#"DELETE FROM notices
        WHERE id IN (SELECT id FROM notices ORDER BY id LIMIT 500 FOR UPDATE SKIP LOCKED)
        RETURNING id, body AS "body: Json<Notice>", warning AS "warning: Json<Warning>""#
    );
    let mut rows = take.fetch_all(&mut *db).await?;
    rows.sort_by_key(|row| row.id);
    for (notice, warning) in rows.into_iter().map(|row| (row.body, row.warning)) {
        let receivers = receivers(&notice);
        let goes_by = |it: &Channel| {
            receivers
                .iter()
                .any(|(channel, _)| channel.starts_with(it.word()))
        };
        if let Some(Json(Warning {
            waits_for, rule, ..
        })) = &warning
            && let Some(channel) = waits_for.first().filter(|_| !waits_for.iter().any(goes_by))
        {
            let insert = sqlx::query!(
                "INSERT INTO receipts (channel, recipient, kind, owner, what, result, detail)
                VALUES ($1, '', 'warn', $2, $3, 'failed', $4)",
                channel.word(),
                notice.owner,
                notice.what,
                format!(
                    "the config has no receiver for {}, so rule `{rule}` waits",
                    notice.owner.as_deref().unwrap_or_default()
                )
            );
            insert.execute(&mut *db).await?;
        }
        for (channel, recipient) in &receivers {
            let insert = sqlx::query!(
                "INSERT INTO deliveries (channel, recipient, body, warning) VALUES ($1, $2, $3, $4)",
                channel,
                recipient,
                &notice as _,
                warning.as_ref() as _
            );
            insert.execute(&mut *db).await?;
            if channel == TERMINAL {
                super::wakeups::wake(&mut db, recipient).await?;
            }
        }
    }
    Ok(db.commit().await?)
}

/// The next that is due, which no other controller takes for `lease`.
pub async fn claim(pool: &Pool, channel: &str, lease: Duration) -> Result<Option<Delivery>> {
    let update = sqlx::query_as!(
        Delivery,
        r#"UPDATE deliveries SET next_at = now() + $2::interval WHERE id = (
            SELECT id FROM deliveries WHERE channel = $1 AND next_at <= now()
                AND NOT EXISTS (SELECT FROM channel_pauses WHERE channel = $1 AND until > now())
            ORDER BY next_at, id LIMIT 1 FOR UPDATE SKIP LOCKED
        ) RETURNING id, recipient, body AS "body: _", to_jsonb(created_at) AS "created_at!: _",
            to_jsonb(now()) AS "now!: _", warning AS "warning: _",
            warning IS NOT NULL AND NOT EXISTS (
                SELECT FROM groups WHERE node = deliveries.body->>'node' AND groups.id = warning->>'group_id'
            ) AS "job_has_gone!",
            EXISTS (
                SELECT FROM steps WHERE node = body->>'node' AND group_id = warning->>'group_id' AND at >= created_at
                    AND warning->'waits_for' ? CASE step WHEN 'mailed' THEN 'mail' WHEN 'posted' THEN 'webhook' END
            ) AS "period_has_begun!""#,
        channel,
        lease as _
    );
    Ok(update.fetch_optional(pool).await?)
}

/// By a second at first, and by ten minutes at most.
pub async fn postpone(pool: &Pool, id: i64, error: &str) -> Result<()> {
    let update = sqlx::query!(
        "UPDATE deliveries SET attempts = attempts + 1, last_error = $2,
            next_at = now() + least(2 ^ least(attempts, 10), 600) * interval '1 second'
        WHERE id = $1",
        id,
        storable(error)
    );
    update.execute(pool).await?;
    Ok(())
}

/// A receiver's answer, in a form that a database of any encoding takes.
fn storable(answer: &str) -> String {
    text::line(answer, 300).replace(|c: char| !c.is_ascii(), "?")
}

/// No controller sends anything on the channel for this long.
pub async fn pause_channel(pool: &Pool, channel: &str, wait: Duration) -> Result<()> {
    sqlx::query!(
        "INSERT INTO channel_pauses (channel, until) VALUES ($1, now() + $2::interval)
        ON CONFLICT (channel) DO UPDATE SET until = excluded.until",
        channel,
        wait as _,
    )
    .execute(pool)
    .await?;
    Ok(())
}

/// Drops a notice whose mailbox or namespace does not exist, and says so in the audit log.
pub async fn give_up(pool: &Pool, channel: &str, delivery: &Delivery, answer: &str) -> Result<()> {
    let Delivery {
        id,
        recipient,
        body,
        ..
    } = delivery;
    let summary = format!(
        "{channel} to {recipient} was refused for good: {}",
        body.what
    );
    let reason = storable(answer);
    tracing::warn!("{channel} to {recipient} was refused for good: {reason}");
    let mut db = pool.begin().await?;
    close(&mut *db, *id, recipient, Fate::Failed, &reason).await?;
    audit::AuditRow {
        node: body.node.as_deref(),
        reason: &reason,
        ..audit::AuditRow::new("controller", AuditAction::Refusal.word(), &summary)
    }
    .write(&mut db)
    .await?;
    Ok(db.commit().await?)
}

/// The node has written it to whatever terminals the owner had open.
pub async fn delivered(pool: &Pool, id: i64, node: &str) -> Result<()> {
    close(pool, id, node, Fate::Delivered, "").await
}

/// Ends a delivery, and keeps a receipt. A warning that went out is also a step of policy, for which a rule may wait.
pub async fn close(
    db: impl PgExecutor<'_>,
    id: i64,
    recipient: &str,
    fate: Fate,
    detail: &str,
) -> Result<()> {
    let close = sqlx::query!(
        "WITH closed AS (
            DELETE FROM deliveries WHERE id = $1 AND recipient = $2 RETURNING *
        ), step AS (
            INSERT INTO steps (node, group_id, episode, rule, step, at, observed_ms, warn_ms)
            SELECT name, warning->>'group_id', warning->>'episode', warning->>'rule',
                CASE channel WHEN 'mail' THEN 'mailed' ELSE 'posted' END, now(),
                observed_ms + epoch_ms(now()) - epoch_ms(last_seen), 0
            FROM closed JOIN nodes ON name = body->>'node'
            WHERE $3 = 'delivered' AND warning->'waits_for' ? split_part(channel, ' ', 1) AND last_seen IS NOT NULL
        )
        INSERT INTO receipts (channel, recipient, kind, owner, what, result, detail)
        SELECT channel, recipient, body->>'kind', body->>'owner', body->>'what', $3, $4 FROM closed",
        id,
        recipient,
        fate.word(),
        detail
    );
    close.execute(db).await?;
    Ok(())
}

pub async fn for_terminals(pool: &Pool, node: &str, except: &[i64]) -> Result<Vec<Message>> {
    let select = sqlx::query_as!(
        Message,
        r#"SELECT id, body AS "body: _" FROM deliveries
        WHERE channel = 'terminal' AND recipient = $1 AND id <> ALL($2) ORDER BY id"#,
        node,
        except
    );
    Ok(select.fetch_all(pool).await?)
}

/// Gives up on the deliveries that have failed for a day, and returns how many they were.
pub async fn expire(pool: &Pool) -> Result<usize> {
    let delete = sqlx::query!(
        "WITH old AS (DELETE FROM deliveries WHERE created_at < now() - interval '24 hours' RETURNING *)
        INSERT INTO receipts (channel, recipient, kind, owner, what, result, detail)
        SELECT channel, recipient, body->>'kind', body->>'owner', body->>'what', 'failed',
            concat_ws(': ', 'given up after a day', nullif(last_error, ''))
        FROM old"
    );
    let given_up = delete.execute(pool).await?.rows_affected() as usize;
    if given_up > 0 {
        tracing::warn!("gave up on {} after a day", text::count(given_up, "notice"));
    }
    Ok(given_up)
}
