//! All SQL. Each public method is a whole operation with a deadline, and no transaction leaves it.
//!
//! An environment's row is locked before any of its labs is touched. That orders everything that
//! happens to one environment, across all servers.

mod census;
mod cohorts;
mod connection;
mod create;
mod egress;
mod environments;
mod error;
mod fleet;
mod gateway;
mod hosts;
mod idle;
mod inspect;
mod keys;
mod labs;
mod lease;
mod locked;
mod members;
mod observe;
mod origin;
mod orphans;
mod outcome;
mod pools;
mod renewal;
mod request;
mod room;
mod supply;
mod wake;
mod wanted;
mod work;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
pub use cohorts::{Cohort, Forecast, Roster};
pub use create::{NewEnvironment, template_named};
pub use egress::{FleetRefusal, RefusalCount};
pub use environments::{Environment, Event, Filter};
pub use error::{Error, Result};
pub use gateway::Route;
pub use inspect::Migrations;
pub use keys::{Key, KeySecret, Role};
pub use lease::Leases;
pub use members::Action;
pub use origin::Origin;
pub use orphans::Orphan;
pub use outcome::{Outcome, Ticket};
pub use pools::Pool;
pub use request::Caller;
use secrecy::SecretString;
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool, postgres::PgPoolOptions};
pub use wake::Wake;
pub use work::{Chore, KeptWork, Saved};

use crate::config::GatewayUrl;

/// PostgreSQL allows 100 by default, and several servers share them.
const CONNECTIONS: u32 = 16;
const ACQUIRE_DEADLINE: Duration = Duration::from_secs(5);
/// For a database that has gone silent. One that is only slow ends the statement itself.
const OPERATION_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
    listeners: Arc<wake::Listeners>,
    gateway: Option<GatewayUrl>,
}

async fn in_time<T>(operation: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()).into();
    tokio::time::timeout(OPERATION_DEADLINE, operation).await.unwrap_or_else(|_| Err(late()))
}

/// [`in_time`] for an operation that is one statement.
async fn one<T>(statement: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    in_time(async { Ok(statement.await?) }).await
}

impl Store {
    pub fn new(url: &SecretString) -> anyhow::Result<Self> {
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(ACQUIRE_DEADLINE)
            .after_connect(|connection, _| Box::pin(connection::configure(connection)))
            .connect_lazy_with(connection::options(url)?);
        Ok(Self { pool, listeners: wake::Listeners::new(), gateway: None })
    }

    async fn own_connection(&self) -> Result<PgConnection> {
        one(async {
            let mut connection = self.pool.connect_options().connect().await?;
            connection::configure(&mut connection).await?;
            Ok(connection)
        })
        .await
    }

    /// On a connection of its own, because a failed migration keeps its lock until that closes.
    pub async fn migrate(&self) -> anyhow::Result<()> {
        let mut connection = self.own_connection().await.context("connecting to DATABASE_URL")?;
        sqlx::query("SET statement_timeout = '1h'").execute(&mut connection).await?;
        MIGRATOR.run(&mut connection).await.context("migrating the database")?;
        Ok(connection.close().await?)
    }
}

static MIGRATOR: sqlx::migrate::Migrator = sqlx::migrate!("../migrations");
