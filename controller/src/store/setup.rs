//! Opens the database: checks that it is suitable, and brings its schema up to date.

use super::pool::{Pool, PoolLimits, within};
use anyhow::{Context, Result, anyhow, bail, ensure};
use sqlx::migrate::MigrateError;
use sqlx::{Connection, PgConnection, Row, postgres::PgConnectOptions};
use std::time::Duration;

const CHECK_DEADLINE: Duration = Duration::from_secs(10);
const DEADLOCK: &str = "40P01";
const MIGRATION_DEADLINE: Duration = Duration::from_secs(600);
const OLDEST_POSTGRES: i32 = 13;

// With the one that listens for wake-ups there are 20 connections, which is PgBouncer's default pool.
// A statement must be able to wait out the locks of a frozen controller, which last 20 s.
const MAIN: PoolLimits = PoolLimits {
    connections: 13,
    wait: Duration::from_secs(10),
    statement: Duration::from_secs(25),
    plans_afresh: false,
};
const REPORTS: PoolLimits = PoolLimits {
    connections: 6,
    wait: Duration::from_secs(30),
    statement: Duration::from_secs(300),
    plans_afresh: true,
};

pub struct Pools {
    /// For agents, plans and orders.
    pub main: Pool,
    /// For history, usage, metrics and the web page, so that a long read cannot hold an order up.
    pub reports: Pool,
}

/// The error never repeats the URL, which may hold a password.
pub fn options(url: &str) -> Result<PgConnectOptions> {
    let hint = "--database-url is not like postgres://USER:PASSWORD@HOST/DATABASE";
    ensure!(
        url.starts_with("postgres://") || url.starts_with("postgresql://"),
        hint
    );
    url.parse().map_err(|_| anyhow!(hint))
}

pub async fn connect(options: PgConnectOptions) -> Result<Pools> {
    // PgBouncer refuses this startup parameter, and since Postgres 12 floats are exact without it.
    let options = options.extra_float_digits(None);
    let unusable = |error: sqlx::Error| {
        let (host, port, cause) = (
            options.get_host(),
            options.get_port(),
            janitor_proto::cause(&error),
        );
        anyhow!(
            "cannot use Postgres at {host}:{port} ({cause}): check that it runs, and --database-url"
        )
    };
    let mut db = within(CHECK_DEADLINE, PgConnection::connect_with(&options))
        .await
        .map_err(unusable)?;
    let is_shared = within(CHECK_DEADLINE, shares_sessions(&mut db, &options))
        .await
        .map_err(unusable)?;
    ensure!(
        !is_shared,
        "--database-url leads to a pooler in transaction mode, which breaks LISTEN and prepared statements: \
         set PgBouncer's pool_mode = session, or connect to Postgres directly"
    );
    within(CHECK_DEADLINE, describe_server(&mut db))
        .await
        .map_err(unusable)?
        .check()?;
    migrate(&mut db).await?;
    Ok(Pools {
        main: Pool::new(options.clone(), MAIN),
        reports: Pool::new(options, REPORTS),
    })
}

/// Whether a pooler moves clients between server processes. A second client holds a transaction open,
/// which takes the first one's process or else changes whose turn it is.
async fn shares_sessions(
    first: &mut PgConnection,
    options: &PgConnectOptions,
) -> sqlx::Result<bool> {
    // Plain text, since such a pooler would lose a prepared statement.
    async fn server_pid(db: &mut PgConnection) -> sqlx::Result<i32> {
        sqlx::raw_sql("SELECT pg_backend_pid()")
            .fetch_one(db)
            .await?
            .try_get(0)
    }
    let own = server_pid(first).await?;
    let mut second = PgConnection::connect_with(options).await?;
    for _ in 0..3 {
        let mut held = second.begin().await?;
        if server_pid(&mut held).await? == own || server_pid(first).await? != own {
            return Ok(true);
        }
        held.rollback().await?;
        if server_pid(first).await? != own {
            return Ok(true);
        }
    }
    second.close().await?;
    Ok(false)
}

struct Server {
    major_version: i32,
    encoding: String,
    has_fleet: bool,
}

async fn describe_server(db: &mut PgConnection) -> sqlx::Result<Server> {
    sqlx::query_as!(
        Server,
        r#"SELECT current_setting('server_version_num')::integer / 10000 AS "major_version!",
            current_setting('server_encoding') AS "encoding!",
            to_regclass('authority') IS NOT NULL AS "has_fleet!""#
    )
    .fetch_one(db)
    .await
}

impl Server {
    /// A fleet that lives in an unsuitable database needs its controller, so it only gets a warning.
    fn check(&self) -> Result<()> {
        let flaw = if self.major_version < OLDEST_POSTGRES {
            format!(
                "this is Postgres {}: use {OLDEST_POSTGRES} or later",
                self.major_version
            )
        } else if self.encoding != "UTF8" {
            format!(
                "the database's encoding is {}, which cannot hold every name and command: use one that is made \
                 with `CREATE DATABASE NAME ENCODING 'UTF8' LOCALE 'C' TEMPLATE template0`",
                self.encoding
            )
        } else {
            return Ok(());
        };
        ensure!(self.has_fleet, flaw);
        tracing::warn!("{flaw}, and move the fleet there with pg_dump");
        Ok(())
    }
}

async fn migrate(db: &mut PgConnection) -> Result<()> {
    let migrator = sqlx::migrate!("../migrations");
    // In a rolling upgrade the older controllers still work, and may take their locks in another order.
    let attempts = async {
        loop {
            match migrator.run(&mut *db).await {
                Err(MigrateError::ExecuteMigration(sqlx::Error::Database(error), version))
                    if error.code().as_deref() == Some(DEADLOCK) =>
                {
                    tracing::info!(
                        "migration {version} gave way to another controller, and starts again"
                    );
                }
                migrated => return migrated,
            }
        }
    };
    let migrated = tokio::time::timeout(MIGRATION_DEADLINE, attempts).await;
    match migrated.context("Postgres has not brought the schema up to date in ten minutes")? {
        Err(MigrateError::VersionMissing(version)) => {
            bail!("the database has schema {version}, from a newer controller: upgrade this one")
        }
        migrated => migrated.context("cannot bring the database's schema up to date"),
    }
}

/// Fails on a standby, a read-only database or a full disk, all of which still answer reads.
pub async fn check_writing(pool: &Pool) -> Result<()> {
    sqlx::query!("INSERT INTO write_checks (at) VALUES (now()) ON CONFLICT (only_row) DO UPDATE SET at = now()")
        .execute(pool)
        .await?;
    Ok(())
}
