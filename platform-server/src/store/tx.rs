//! A transaction, and the notifications that go out if it commits.

use rootnode_platform::{Notification, notify};
use sqlx::{PgConnection, Postgres, Transaction};

use super::handle::Store;
use crate::error::Result;

/// Dropping it rolls it back.
pub struct Tx {
    inner: Transaction<'static, Postgres>,
    notifications: Vec<Notification>,
}

impl Store {
    /// Use it within [`super::with_deadline`].
    pub async fn begin(&self) -> Result<Tx> {
        Ok(Tx { inner: self.pool().begin().await?, notifications: Vec::new() })
    }
}

impl Tx {
    pub(super) fn sql(&mut self) -> &mut PgConnection {
        &mut self.inner
    }

    /// Holds the lock of this name until the transaction ends.
    pub(super) async fn lock_name(&mut self, name: &str) -> Result<()> {
        let lock = sqlx::query!("SELECT FROM pg_advisory_xact_lock(hashtextextended($1, 0))", name);
        Ok(lock.execute(self.sql()).await.map(drop)?)
    }

    pub fn notify(&mut self, notification: Notification) {
        self.notifications.push(notification);
    }

    pub async fn commit(mut self) -> Result<()> {
        notify(&mut self.inner, &self.notifications).await?;
        Ok(self.inner.commit().await?)
    }
}
