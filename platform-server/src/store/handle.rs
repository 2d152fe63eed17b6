//! The server's database.

use anyhow::Context;
use futures::TryFutureExt;
use rootnode_gateway::GatewayUrl;
use rootnode_platform::Database;
use secrecy::SecretString;
use sqlx::{Connection, PgPool};

use crate::error::Result;

pub static MIGRATOR: sqlx::migrate::Migrator = sqlx::migrate!("../migrations");

#[derive(Clone)]
pub struct Store {
    pub database: Database,
    /// Where environments' links lead.
    pub(super) gateway: Option<GatewayUrl>,
}

pub fn with_deadline<T>(
    operation: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    rootnode_platform::with_deadline(operation)
}

/// [`with_deadline`] for an operation that is one statement.
pub fn one<T>(statement: impl Future<Output = sqlx::Result<T>>) -> impl Future<Output = Result<T>> {
    rootnode_platform::with_deadline(statement).err_into()
}

impl Store {
    pub fn new(url: &SecretString) -> anyhow::Result<Self> {
        Ok(Self { database: Database::new(url)?, gateway: None })
    }

    pub fn linking_to(self, gateway: Option<GatewayUrl>) -> Self {
        Self { gateway, ..self }
    }

    pub(super) fn pool(&self) -> &PgPool {
        &self.database.pool
    }

    /// On a connection of its own, because a failed migration keeps its lock until that closes.
    pub async fn migrate(&self) -> anyhow::Result<()> {
        let mut connection =
            one(self.database.connect()).await.context("connecting to DATABASE_URL")?;
        sqlx::query!("SET statement_timeout = '1h'").execute(&mut connection).await?;
        MIGRATOR.run(&mut connection).await.context("migrating the database")?;
        Ok(connection.close().await?)
    }
}
