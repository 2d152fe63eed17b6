//! When a connection last carried something.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

pub struct Activity {
    opened: Instant,
    last_ms: AtomicU64,
}

impl Activity {
    pub fn new() -> Self {
        Self { opened: Instant::now(), last_ms: AtomicU64::new(0) }
    }

    /// Cheap enough for every read, since it moves no timer.
    pub fn touch(&self) {
        self.last_ms.store(self.opened.elapsed().as_millis() as u64, Relaxed);
    }

    /// Returns once there has been no touch for `limit`.
    pub async fn idle_for(&self, limit: Duration) {
        loop {
            let last_ms = self.last_ms.load(Relaxed);
            sleep_until(self.opened + Duration::from_millis(last_ms) + limit).await;
            if self.last_ms.load(Relaxed) == last_ms {
                return;
            }
        }
    }
}
