//! Notifications between servers. They only cut latency: everyone who listens also has a timer.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sqlx::{PgConnection, types::Json};
use tokio::sync::{broadcast, watch};
use uuid::Uuid;

const BACKLOG: usize = 1024;
pub const CHANNEL: &str = "rootnode";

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
pub async fn notify(connection: &mut PgConnection, all: &[Notification]) -> sqlx::Result<()> {
    if all.is_empty() {
        return Ok(());
    }
    let notify = sqlx::query!(
        "SELECT FROM jsonb_array_elements($2) AS payload, pg_notify($1, payload::text)",
        CHANNEL,
        Json(all) as _
    );
    notify.execute(connection).await.map(drop)
}

/// This process's listeners. A notification wakes only those that it concerns, however many hosts
/// and requests are waiting for others.
pub struct Listeners {
    of_one: Mutex<HashMap<Notification, watch::Sender<()>>>,
    of_all: broadcast::Sender<Notification>,
}

impl Listeners {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { of_one: Mutex::default(), of_all: broadcast::Sender::new(BACKLOG) })
    }

    pub fn subscribe_to_all(&self) -> broadcast::Receiver<Notification> {
        self.of_all.subscribe()
    }

    pub fn subscribe(self: &Arc<Self>, wanted: Notification) -> Subscription {
        let signal = self.of_one.lock().entry(wanted.clone()).or_default().subscribe();
        Subscription { wanted, signal, listeners: self.clone() }
    }

    pub fn wake(&self, wake: Notification) {
        let of_one = self.of_one.lock();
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
        let mut of_one = self.listeners.of_one.lock();
        // Let go of under the lock, or two that end at once would each count the other.
        drop(std::mem::replace(&mut self.signal, watch::channel(()).1));
        if of_one.get(&self.wanted).is_some_and(watch::Sender::is_closed) {
            of_one.remove(&self.wanted);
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
        assert!(listeners.of_one.lock().is_empty());
    }
}
