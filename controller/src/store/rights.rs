//! People's limits, on their keys and on the tokens that are waiting for them.

use super::{Connection, Pool};
use anyhow::Result;
use janitor_domain::access::Limits;
use sqlx::types::Json;
use std::collections::{BTreeMap, HashSet};

/// Changes to people take turns, so that two admins cannot each take the other's rights away.
pub async fn lock(db: &mut Connection) -> Result<()> {
    sqlx::query!("SELECT pg_advisory_xact_lock(hashtext('janitor people'), 0)")
        .execute(db)
        .await?;
    Ok(())
}

/// Those of the person's usable tokens, newest first, and then of their key. So the first is what an admin
/// last gave them. There are none for a stranger.
pub async fn limits_of(db: &mut Connection, name: &str) -> Result<Vec<Limits>> {
    let select = sqlx::query_scalar!(
        r#"SELECT limits AS "limits!: Json<Limits>" FROM (
            SELECT limits, NULL AS token FROM identities WHERE name = $1 AND role <> 'agent' AND revoked_at IS NULL
            UNION ALL
            SELECT limits, id FROM tokens WHERE user_name = $1 AND uses_left > 0 AND expires_at > now()
        ) theirs ORDER BY token DESC NULLS LAST"#,
        name
    );
    let rows: Vec<Json<_>> = select.fetch_all(db).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// Gives them to the person's key, and to every token that is waiting for them.
pub async fn set_limits(db: &mut Connection, name: &str, limits: &Limits) -> Result<()> {
    // Tokens go first. A login that has one locked is waited for, and the next statement sees its key.
    let tokens = sqlx::query!(
        "UPDATE tokens SET limits = $2 WHERE user_name = $1",
        name,
        Json(limits) as _
    );
    tokens.execute(&mut *db).await?;
    let keys = sqlx::query!(
        "UPDATE identities SET limits = $2 WHERE name = $1 AND role <> 'agent' AND revoked_at IS NULL",
        name,
        Json(limits) as _
    );
    keys.execute(&mut *db).await?;
    // The table's trigger cuts each login down to the new end.
    let logins = sqlx::query!(
        "UPDATE web_logins SET expires_at = expires_at
        WHERE key_digest IN (SELECT key_digest FROM identities WHERE name = $1)",
        name
    );
    logins.execute(db).await?;
    Ok(())
}

/// Removes the usable tokens that this person made for nodes and for others. Returns how many.
pub async fn remove_tokens_made_by(db: &mut Connection, name: &str) -> Result<u64> {
    let delete = sqlx::query!(
        "DELETE FROM tokens WHERE created_by = $1 AND user_name IS DISTINCT FROM $1
            AND expires_at > now() AND uses_left IS DISTINCT FROM 0",
        name
    );
    Ok(delete.execute(db).await?.rows_affected())
}

/// The nodes that fit these limits now.
pub async fn nodes_within(pool: &Pool, limits: &Limits) -> Result<HashSet<String>> {
    let select = sqlx::query!(
        r#"SELECT name, labels AS "labels: Json<BTreeMap<String, String>>" FROM nodes"#
    );
    let nodes = select.fetch_all(pool).await?.into_iter();
    let within = nodes.filter(|node| limits.covers(&node.name, &node.labels));
    Ok(within.map(|node| node.name).collect())
}
