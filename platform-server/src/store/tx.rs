//! A transaction, and the notifications that go out if it commits.

use sqlx::{PgConnection, Postgres, Transaction};

use super::{Notification, Result, Store, notifications};

/// Dropping it rolls it back.
pub struct Tx {
    inner: Transaction<'static, Postgres>,
    wakes: Vec<Notification>,
}

impl Store {
    /// Use it within [`super::with_deadline`].
    pub async fn begin(&self) -> Result<Tx> {
        Ok(Tx { inner: self.pool.begin().await?, wakes: Vec::new() })
    }
}

impl Tx {
    pub(super) fn sql(&mut self) -> &mut PgConnection {
        &mut self.inner
    }

    pub fn notify(&mut self, wake: Notification) {
        self.wakes.push(wake);
    }

    pub async fn commit(mut self) -> Result<()> {
        notifications::send(&mut self.inner, &self.wakes).await?;
        Ok(self.inner.commit().await?)
    }
}
