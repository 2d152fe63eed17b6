//! All SQL. A method of [`Store`] is a whole operation with a deadline. Those of [`Tx`] and
//! [`EnvironmentTx`] are the steps that `service` makes its transactions of.
//!
//! An environment's row is locked before any of its labs is touched. That orders everything that
//! happens to one environment, across all servers.

mod cohorts;
mod connection;
mod egress;
mod enums;
mod environment_tx;
mod environments;
mod error;
mod fleet;
mod gateway;
mod hosts;
mod idempotency;
mod idle;
mod inspect;
mod keys;
mod labs;
mod lease;
mod members;
mod notifications;
mod origin;
mod orphans;
mod outcome;
mod pools;
mod renewal;
mod room;
mod stats;
mod tx;
mod wanted;
mod work;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
pub use cohorts::{Cohort, Forecast, Roster};
pub use egress::{FleetRefusal, RefusalCount};
pub use environment_tx::{EnvironmentTx, SYSTEM};
pub use environments::{Environment, Event, Filter};
pub use error::{Error, Result};
pub use gateway::Route;
pub use idempotency::Caller;
pub use idle::REAPER;
pub use inspect::Migrations;
pub use keys::{Key, KeySecret, Role};
pub use labs::{LabRecord, NewLab};
pub use lease::Leases;
pub use members::MemberTask;
pub use notifications::Notification;
pub use origin::Origin;
pub use orphans::Orphan;
pub use outcome::{OperationRef, Outcome};
pub use pools::Pool;
use secrecy::SecretString;
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool, postgres::PgPoolOptions};
pub use tx::Tx;
pub use work::{Chore, KeptWork};

use crate::config::GatewayUrl;

/// PostgreSQL allows 100 by default, and several servers share them.
const CONNECTIONS: u32 = 16;
const ACQUIRE_DEADLINE: Duration = Duration::from_secs(5);
/// For a database that has gone silent. One that is only slow ends the statement itself.
const OPERATION_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
    listeners: Arc<notifications::Listeners>,
    gateway: Option<GatewayUrl>,
}

pub async fn with_deadline<T>(operation: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()).into();
    tokio::time::timeout(OPERATION_DEADLINE, operation).await.unwrap_or_else(|_| Err(late()))
}

/// [`with_deadline`] for an operation that is one statement.
async fn one<T>(statement: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    with_deadline(async { Ok(statement.await?) }).await
}

impl Store {
    pub fn new(url: &SecretString) -> anyhow::Result<Self> {
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(ACQUIRE_DEADLINE)
            .after_connect(|connection, _| Box::pin(connection::configure(connection)))
            .connect_lazy_with(connection::options(url)?);
        Ok(Self { pool, listeners: notifications::Listeners::new(), gateway: None })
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
