//! Tokens, of which only a digest is stored.

use super::{Connection, Pool};
use anyhow::Result;
use janitor_domain::access::{OpenToken, Role};
use janitor_proto::secret;
use sqlx::types::Json;

pub struct Found {
    pub token: OpenToken,
    pub expired: bool,
    /// Of the CA that it pins.
    pub ca_generation: i32,
}

/// Returns its id.
pub async fn add(
    db: &mut Connection,
    secret: &str,
    token: &OpenToken,
    ca_generation: i32,
) -> Result<u64> {
    let insert = sqlx::query_scalar!(
        "INSERT INTO tokens
            (digest, role, user_name, created_by, expires_at, uses_left, may_replace, limits, ca_generation)
        VALUES ($1, $2, $3, $4, $5::text::timestamptz, $6, $7, $8, $9) RETURNING id",
        secret::digest(secret.as_bytes()),
        token.role.word(),
        token.user,
        &token.created_by,
        token.expires_at.to_string(),
        super::signed(token.uses_left),
        token.may_replace,
        Json(&token.limits) as _,
        ca_generation
    );
    let id: i64 = insert.fetch_one(db).await?;
    Ok(id as u64)
}

pub async fn lock(db: &mut Connection, secret: &str) -> Result<Option<Found>> {
    let select = sqlx::query!(
        r#"SELECT to_jsonb(tokens) || jsonb_build_object('user', user_name) AS "token!: Json<OpenToken>",
            expires_at < now() AS "expired!", ca_generation
        FROM tokens WHERE digest = $1 FOR UPDATE"#,
        secret::digest(secret.as_bytes())
    );
    Ok(select.fetch_optional(db).await?.map(|row| Found {
        token: row.token.0,
        expired: row.expired,
        ca_generation: row.ca_generation,
    }))
}

pub async fn spend(db: &mut Connection, id: u64) -> Result<()> {
    sqlx::query!(
        "UPDATE tokens SET uses_left = uses_left - 1 WHERE id = $1 AND uses_left IS NOT NULL",
        id as i64
    )
    .execute(db)
    .await?;
    Ok(())
}

pub async fn open(pool: &Pool) -> Result<Vec<OpenToken>> {
    let select = sqlx::query_scalar!(
        r#"SELECT to_jsonb(tokens) || jsonb_build_object('user', user_name) AS "token!: Json<OpenToken>" FROM tokens
        WHERE expires_at > now() AND uses_left IS DISTINCT FROM 0 ORDER BY id"#
    );
    let rows: Vec<Json<_>> = select.fetch_all(pool).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

/// Returns whether there was such a token.
pub async fn remove(db: &mut Connection, id: u64) -> Result<bool> {
    Ok(sqlx::query!("DELETE FROM tokens WHERE id = $1", id as i64)
        .execute(db)
        .await?
        .rows_affected()
        > 0)
}

/// Removes those that are for this person, and those that they made. Returns whether there was one for them.
pub async fn remove_of(db: &mut Connection, user: &str) -> Result<bool> {
    let delete = sqlx::query_scalar!(
        r#"DELETE FROM tokens WHERE user_name = $1 OR created_by = $1
        RETURNING user_name IS NOT DISTINCT FROM $1 AND uses_left > 0 AS "was_for_them!""#,
        user
    );
    let were_for_them: Vec<bool> = delete.fetch_all(db).await?;
    Ok(were_for_them.contains(&true))
}

/// Once a person has logged in with `used`, no earlier token may give them another role, and one who is
/// now limited, or no admin any more, keeps none that they made.
pub async fn remove_outdated(db: &mut Connection, user: &str, used: &OpenToken) -> Result<()> {
    let delete = sqlx::query!(
        "DELETE FROM tokens WHERE user_name = $1 AND id < $2 OR created_by = $1 AND id <> $2 AND $3",
        user,
        used.id as i64,
        used.role != Role::Admin || !used.limits.is_none()
    );
    delete.execute(db).await?;
    Ok(())
}
