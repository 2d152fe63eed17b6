//! How much of the server one host may use. An honest host stays well inside it, and a lying one
//! slows down only itself.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep};

/// It outlives the host's connections, so reconnecting gains nothing.
pub struct RateLimits {
    /// Lab reports. The burst is a large host's listing, and each lab that is sent adds to it.
    pub reports: Bucket,
    /// Kibibytes of the watch stream, with a message counted as at least one.
    pub stream: Bucket,
    /// Notices, and batches of refusals. A student can cause any number and no state rests on
    /// them, so the excess is dropped rather than holding up the reports behind it.
    pub remarks: Bucket,
    /// Failures that are logged and tried again.
    pub failures: Bucket,
}

impl Default for RateLimits {
    fn default() -> Self {
        Self {
            reports: Bucket::new(3000.0, 50.0),
            stream: Bucket::new(16384.0, 512.0),
            remarks: Bucket::new(500.0, 20.0),
            failures: Bucket::new(60.0, 0.2),
        }
    }
}

/// A token bucket.
pub struct Bucket {
    burst: f64,
    per_second: f64,
    level: Mutex<(f64, Instant)>,
}

impl Bucket {
    fn new(burst: f64, per_second: f64) -> Self {
        Self { burst, per_second, level: Mutex::new((burst, Instant::now())) }
    }

    fn refilled(&self) -> MutexGuard<'_, (f64, Instant)> {
        let mut level = self.level.lock().unwrap_or_else(PoisonError::into_inner);
        let gained = level.1.elapsed().as_secs_f64() * self.per_second;
        *level = ((level.0 + gained).min(self.burst), Instant::now());
        level
    }

    pub fn give(&self, tokens: usize) {
        self.refilled().0 += tokens as f64;
    }

    pub fn try_take(&self, tokens: usize) -> bool {
        let mut level = self.refilled();
        let enough = level.0 >= tokens as f64;
        if enough {
            level.0 -= tokens as f64;
        }
        enough
    }

    /// Waits until the tokens are paid for.
    pub async fn take(&self, tokens: usize) {
        let debt = {
            let mut level = self.refilled();
            level.0 -= tokens as f64;
            -level.0
        };
        if debt > 0.0 {
            sleep(Duration::from_secs_f64(debt / self.per_second)).await;
        }
    }
}
