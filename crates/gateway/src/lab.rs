//! The HTTP connections to one lab under one token: opened, reused, capped, and cut off together.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::Body;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rootnode_certs::tls;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    pages::{self, Answer},
    store::Route,
    tunnel::Tunnels,
};

/// The largest head of a request or response, and the most that a connection buffers.
pub const BUFFER_BYTES: usize = 64 * 1024;
/// A connection is kept for up to twice this. That is less than the 5 s after which Node closes
/// one, so a request is seldom sent just as the lab hangs up.
pub const KEEP_IDLE: Duration = Duration::from_secs(2);
/// For the agent and the lab's port together, and for the wait behind others who dial.
const OPEN_DEADLINE: Duration = Duration::from_secs(10);

/// What is the same for every lab.
pub struct Limits {
    pub identity: tls::Files,
    pub connections: usize,
}

pub struct Connection {
    pub sender: SendRequest<Body>,
    pub reused: bool,
}

pub struct Lab {
    environment: Uuid,
    limits: Arc<Limits>,
    tunnels: Tunnels,
    places: Arc<Semaphore>,
    /// Each with the time of its last response's head. It is ready again once that body has passed.
    kept: Mutex<Vec<(SendRequest<Body>, Instant)>>,
    cut: CancellationToken,
    /// So that a lab which is down is logged once, not for each request.
    failing: AtomicBool,
}

impl Lab {
    pub fn new(route: &Route, limits: Arc<Limits>) -> Self {
        Self {
            environment: route.environment_id,
            tunnels: Tunnels::new(route),
            places: Arc::new(Semaphore::new(limits.connections)),
            kept: Mutex::default(),
            cut: CancellationToken::new(),
            failing: AtomicBool::new(false),
            limits,
        }
    }

    pub async fn connection(self: &Arc<Self>) -> Answer<Connection> {
        let ready = {
            let mut kept = self.kept.lock();
            let at = kept.iter().rposition(|(sender, _)| sender.is_ready());
            at.map(|at| kept.remove(at).0)
        };
        match ready {
            Some(sender) => Ok(Connection { sender, reused: true }),
            None => self.new_connection().await,
        }
    }

    pub async fn new_connection(self: &Arc<Self>) -> Answer<Connection> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| &pages::CROWDED)?;
        // In a task of its own: HTTP/2 takes a burst of calls that are cancelled at once for an
        // attack, and would close the connection that the student's shell is on.
        let lab = self.clone();
        let opened = tokio::spawn(async move { timeout(OPEN_DEADLINE, lab.open(place)).await? });
        let opened = opened.await.map_err(anyhow::Error::from).flatten();
        let failed_before = self.failing.swap(opened.is_err(), Relaxed);
        opened.map(|sender| Connection { sender, reused: false }).map_err(|error| {
            if !failed_before {
                tracing::warn!(environment = %self.environment, "no way into the lab: {error:#}");
            }
            &pages::UNREACHABLE
        })
    }

    async fn open(&self, place: OwnedSemaphorePermit) -> anyhow::Result<SendRequest<Body>> {
        let tunnel = self.tunnels.open(&self.limits.identity, place).await?;
        let handshake = Builder::new().max_buf_size(BUFFER_BYTES).handshake(TokioIo::new(tunnel));
        let (sender, connection) = handshake.await?;
        self.spawn(connection.with_upgrades());
        Ok(sender)
    }

    /// Runs `work` until it ends or the lab is cut off.
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.cut.clone().run_until_cancelled_owned(work));
    }

    pub fn keep(&self, connection: Connection) {
        self.kept.lock().push((connection.sender, Instant::now()));
    }

    /// A connection whose response is still passing closes after it.
    pub fn close_idle(&self) {
        self.kept.lock().retain(|(sender, used)| !sender.is_closed() && used.elapsed() < KEEP_IDLE);
    }

    pub fn is_in_use(&self) -> bool {
        self.places.available_permits() < self.limits.connections
    }

    /// Ends every request, stream and socket, and any that is opened later.
    pub fn cut_off(&self) {
        self.cut.cancel();
    }
}
