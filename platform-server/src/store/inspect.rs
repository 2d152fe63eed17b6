//! What the doctor reads. Nothing here writes, so it is safe on a database of any age.

use sqlx::migrate::{Migrate, MigrateError};

use super::handle::{MIGRATOR, Store, one};
use crate::error::Result;

/// How a database's migrations compare with this build's, as lists of versions.
#[derive(Default)]
pub struct Migrations {
    pub pending: Vec<i64>,
    /// Applied by a newer release.
    pub unknown: Vec<i64>,
    /// Applied from other text than this build has, or left half done.
    pub different: Vec<i64>,
}

impl Store {
    /// On a connection of its own, since the pool hides why it cannot connect.
    pub async fn is_writable(&self) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT NOT current_setting('transaction_read_only')::bool AS "writable!""#
        );
        one(query.fetch_one(&mut self.database.connect().await?)).await
    }

    pub async fn migrations(&self) -> Result<Migrations> {
        let (mut connection, table) = (self.pool().acquire().await?, &*MIGRATOR.table_name);
        let read = async {
            let exists = sqlx::query!("SELECT WHERE to_regclass($1) IS NOT NULL", table);
            if exists.fetch_optional(&mut *connection).await?.is_none() {
                return Ok((Vec::new(), None));
            }
            let cause = |error| match error {
                MigrateError::Execute(cause) => cause,
                other => other.into(),
            };
            let applied = connection.list_applied_migrations(table).await.map_err(cause)?;
            Ok((applied, connection.dirty_version(table).await.map_err(cause)?))
        };
        let (applied, half_done) = one(read).await?;
        let mut found = Migrations::default();
        for ours in MIGRATOR.iter() {
            match applied.iter().find(|theirs| theirs.version == ours.version) {
                None => found.pending.push(ours.version),
                Some(theirs)
                    if theirs.checksum == ours.checksum && half_done != Some(ours.version) => {}
                Some(_) => found.different.push(ours.version),
            }
        }
        let versions = applied.iter().map(|theirs| theirs.version);
        found.unknown.extend(versions.filter(|version| !MIGRATOR.version_exists(*version)));
        Ok(found)
    }

    pub async fn removed_hosts(&self) -> Result<Vec<String>> {
        let query =
            sqlx::query_scalar!("SELECT lab_host_id FROM lab_hosts WHERE removed_at IS NOT NULL");
        one(query.fetch_all(self.pool())).await
    }
}
