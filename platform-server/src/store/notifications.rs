//! Notifications between servers. They only cut latency: everyone who listens also has a timer.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sqlx::{PgConnection, postgres::PgListener};
use tokio::sync::{broadcast, watch};
use uuid::Uuid;

use super::{Result, Store, one};

const BACKLOG: usize = 1024;
const CHANNEL: &str = "rootnode";
/// A silent connection is tested this often.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Notification {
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
pub(super) async fn send(connection: &mut PgConnection, wakes: &[Notification]) -> Result<()> {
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

/// This process's listeners. A notification wakes only those that it concerns, however many hosts
/// and requests are waiting for others.
pub(super) struct Listeners {
    of_one: Mutex<HashMap<Notification, watch::Sender<()>>>,
    of_all: broadcast::Sender<Notification>,
}

impl Listeners {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { of_one: Mutex::default(), of_all: broadcast::Sender::new(BACKLOG) })
    }

    fn of_one(&self) -> MutexGuard<'_, HashMap<Notification, watch::Sender<()>>> {
        self.of_one.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn subscribe(self: &Arc<Self>, wanted: Notification) -> Subscription {
        let signal = self.of_one().entry(wanted.clone()).or_default().subscribe();
        Subscription { wanted, signal, listeners: self.clone() }
    }

    pub fn wake(&self, wake: Notification) {
        let of_one = self.of_one();
        let signal = |sender: &watch::Sender<()>| sender.send_replace(());
        match &wake {
            Notification::All => of_one.values().for_each(signal),
            one => of_one.get(one).into_iter().for_each(signal),
        }
        let _ = self.of_all.send(wake);
    }
}

pub struct Subscription {
    wanted: Notification,
    signal: watch::Receiver<()>,
    listeners: Arc<Listeners>,
}

impl Subscription {
    /// Waits for a notification, or for `at_most`. Several that came meanwhile count as one.
    pub async fn next(&mut self, at_most: Duration) {
        let _ = tokio::time::timeout(at_most, self.signal.changed()).await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut of_one = self.listeners.of_one();
        // Let go of under the lock, or two that end at once would each count the other.
        drop(std::mem::replace(&mut self.signal, watch::channel(()).1));
        if of_one.get(&self.wanted).is_some_and(watch::Sender::is_closed) {
            of_one.remove(&self.wanted);
        }
    }
}

impl Store {
    /// Subscribe before reading the state to wait on, or a change in between is missed.
    pub fn subscribe(&self, wanted: Notification) -> Subscription {
        self.listeners.subscribe(wanted)
    }

    pub fn subscribe_to_all(&self) -> broadcast::Receiver<Notification> {
        self.listeners.of_all.subscribe()
    }

    /// Passes notifications to subscribers until the connection fails.
    pub async fn listen(&self) -> Result<()> {
        let mut listener = one(PgListener::connect_with(&self.pool)).await?;
        listener.eager_reconnect(false);
        one(listener.listen(CHANNEL)).await?;
        self.listeners.wake(Notification::All);
        loop {
            match tokio::time::timeout(QUIET, listener.try_recv()).await {
                Ok(received) => {
                    let Some(notification) = received? else { return Ok(()) };
                    let wake = serde_json::from_str(notification.payload());
                    self.listeners.wake(wake.unwrap_or(Notification::All));
                }
                Err(_) => one(sqlx::query("SELECT").execute(&mut listener)).await.map(drop)?,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notification_reaches_only_its_listeners_and_the_last_to_leave_is_forgotten() {
        let listeners = Listeners::new();
        let [first, second, other] =
            [Notification::Keys, Notification::Keys, Notification::Cohorts]
                .map(|wake| listeners.subscribe(wake));
        let woken = |subscription: &Subscription| subscription.signal.has_changed().unwrap();
        drop(first);
        listeners.wake(Notification::Keys);
        assert!(woken(&second) && !woken(&other));
        listeners.wake(Notification::All);
        assert!(woken(&other));
        drop((second, other));
        assert!(listeners.of_one().is_empty());
    }
}
