//! What the doctor reads. Nothing here writes, so it is safe on a database of any age.

use super::{MIGRATOR, Result, Store, one};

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
        let query = sqlx::query_scalar("SELECT NOT current_setting('transaction_read_only')::bool");
        one(query.fetch_one(&mut self.own_connection().await?)).await
    }

    pub async fn migrations(&self) -> Result<Migrations> {
        let begun = sqlx::query_scalar("SELECT to_regclass('_sqlx_migrations') IS NOT NULL");
        let mut applied: Vec<(i64, Vec<u8>, bool)> = Vec::new();
        if one(begun.fetch_one(&self.pool)).await? {
            let query = sqlx::query_as(
                "SELECT version, checksum, success FROM _sqlx_migrations ORDER BY 1",
            );
            applied = one(query.fetch_all(&self.pool)).await?;
        }
        let mut found = Migrations::default();
        for ours in MIGRATOR.iter() {
            match applied.iter().find(|(version, ..)| *version == ours.version) {
                None => found.pending.push(ours.version),
                Some((_, checksum, true)) if **checksum == *ours.checksum => {}
                Some(_) => found.different.push(ours.version),
            }
        }
        let versions = applied.iter().map(|(version, ..)| *version);
        found.unknown.extend(versions.filter(|version| !MIGRATOR.version_exists(*version)));
        Ok(found)
    }

    pub async fn removed_hosts(&self) -> Result<Vec<String>> {
        let query =
            sqlx::query_scalar("SELECT lab_host_id FROM lab_hosts WHERE removed_at IS NOT NULL");
        one(query.fetch_all(&self.pool)).await
    }
}
