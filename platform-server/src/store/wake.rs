//! Notifications between servers. They only cut latency: everyone who listens also has a timer.

use std::time::Duration;

use sqlx::{PgConnection, postgres::PgListener};
use tokio::sync::broadcast;
use uuid::Uuid;

use super::{Result, Store, one};

pub(super) const BACKLOG: usize = 1024;
const CHANNEL: &str = "rootnode";
/// A silent connection is tested this often.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Wake {
    /// There is something to send to this host.
    Host(String),
    Environment(Uuid),
    /// A cohort has students to act on.
    Cohorts,
    /// An API key was made, rotated or revoked.
    Keys,
    /// Notifications may have been lost.
    All,
}

/// Delivered when the transaction commits.
pub(super) async fn send(connection: &mut PgConnection, wakes: &[Wake]) -> Result<()> {
    if wakes.is_empty() {
        return Ok(());
    }
    sqlx::query("SELECT pg_notify($1, wake::text) FROM jsonb_array_elements($2) AS wake")
        .bind(CHANNEL)
        .bind(sqlx::types::Json(wakes))
        .execute(connection)
        .await?;
    Ok(())
}

pub struct Subscription {
    wanted: Wake,
    wakes: broadcast::Receiver<Wake>,
}

impl Subscription {
    /// Waits for a notification, or for `at_most`.
    pub async fn next(&mut self, at_most: Duration) {
        let next = async {
            while self.wakes.recv().await.is_ok_and(|w| w != self.wanted && w != Wake::All) {}
        };
        let _ = tokio::time::timeout(at_most, next).await;
        // The caller now reads the database, which holds all that the backlog would say.
        self.wakes = self.wakes.resubscribe();
    }
}

impl Store {
    /// Subscribe before reading the state to wait on, or a change in between is missed.
    pub fn subscribe(&self, wanted: Wake) -> Subscription {
        Subscription { wanted, wakes: self.wakes.subscribe() }
    }

    pub fn subscribe_to_all(&self) -> broadcast::Receiver<Wake> {
        self.wakes.subscribe()
    }

    /// Passes notifications to subscribers until the connection fails.
    pub async fn listen(&self) -> Result<()> {
        let mut listener = one(PgListener::connect_with(&self.pool)).await?;
        listener.eager_reconnect(false);
        one(listener.listen(CHANNEL)).await?;
        let _ = self.wakes.send(Wake::All);
        loop {
            match tokio::time::timeout(QUIET, listener.try_recv()).await {
                Ok(received) => {
                    let Some(notification) = received? else { return Ok(()) };
                    let wake = serde_json::from_str(notification.payload());
                    let _ = self.wakes.send(wake.unwrap_or(Wake::All));
                }
                Err(_) => one(sqlx::query("SELECT").execute(&mut listener)).await.map(drop)?,
            }
        }
    }
}
