//! A pool of sessions with PostgreSQL, and the deadline that every use of it has.

use std::{sync::Arc, time::Duration};

use secrecy::SecretString;
use sqlx::{
    ConnectOptions, PgConnection, PgPool,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::{sync::broadcast, time::timeout};

use crate::{
    connection,
    notifications::{CHANNEL, Listeners, Notification, Subscription},
};

/// PostgreSQL allows 100 by default, and several servers share them.
const CONNECTIONS: u32 = 16;
const ACQUIRE_DEADLINE: Duration = Duration::from_secs(5);
/// For a database that has gone silent. One that is only slow ends the statement itself.
const OPERATION_DEADLINE: Duration = Duration::from_secs(15);
/// A silent connection for notifications is tested this often.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Database {
    pub pool: PgPool,
    listeners: Arc<Listeners>,
}

pub fn with_deadline<T, E: From<sqlx::Error>>(
    operation: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    // A transaction's future is large, and unboxed every caller would copy it onto its stack.
    let operation = Box::pin(operation);
    let late = || sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()).into();
    async move { timeout(OPERATION_DEADLINE, operation).await.unwrap_or_else(|_| Err(late())) }
}

impl Database {
    /// Connects when it is first used.
    pub fn new(url: &SecretString) -> anyhow::Result<Self> {
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(ACQUIRE_DEADLINE)
            .after_connect(|connection, _| Box::pin(connection::configure(connection)))
            .connect_lazy_with(connection::options(url)?);
        Ok(Self { pool, listeners: Listeners::new() })
    }

    /// A session outside the pool.
    pub async fn connect(&self) -> sqlx::Result<PgConnection> {
        with_deadline(async {
            let mut connection = self.pool.connect_options().connect().await?;
            connection::configure(&mut connection).await?;
            Ok(connection)
        })
        .await
    }

    /// Needs no grant.
    pub async fn ping(&self) -> sqlx::Result<()> {
        with_deadline(sqlx::query!("SELECT").execute(&self.pool)).await.map(drop)
    }

    /// Subscribe before reading the state to wait on, or a change in between is missed.
    pub fn subscribe(&self, wanted: Notification) -> Subscription {
        self.listeners.subscribe(wanted)
    }

    pub fn subscribe_to_all(&self) -> broadcast::Receiver<Notification> {
        self.listeners.subscribe_to_all()
    }

    /// Notifies only this process's subscribers.
    pub fn wake(&self, notification: Notification) {
        self.listeners.wake(notification);
    }

    /// Passes notifications to subscribers until the connection fails.
    pub async fn listen(&self) -> sqlx::Result<()> {
        let mut listener = with_deadline(PgListener::connect_with(&self.pool)).await?;
        listener.eager_reconnect(false);
        with_deadline(listener.listen(CHANNEL)).await?;
        self.wake(Notification::All);
        loop {
            match timeout(QUIET, listener.try_recv()).await {
                Ok(received) => {
                    let Some(received) = received? else { return Ok(()) };
                    self.wake(
                        serde_json::from_str(received.payload()).unwrap_or(Notification::All),
                    );
                }
                Err(_) => _ = with_deadline(sqlx::query!("SELECT").execute(&mut listener)).await?,
            }
        }
    }
}
