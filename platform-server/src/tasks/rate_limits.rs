//! How much of the server one host may use. An honest host stays well inside it, and a lying one
//! slows down only itself.

use std::{
    num::NonZeroU32,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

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
            reports: Bucket::new(3000, 50 * 60),
            stream: Bucket::new(16384, 512 * 60),
            remarks: Bucket::new(500, 20 * 60),
            failures: Bucket::new(60, 12),
        }
    }
}

pub struct Bucket {
    limiter: DefaultDirectRateLimiter,
    burst: usize,
    /// Tokens for what we asked of the host ourselves, which are spent first.
    credit: AtomicUsize,
}

/// At least one.
fn count(tokens: usize) -> NonZeroU32 {
    NonZeroU32::new(tokens.try_into().unwrap_or(u32::MAX)).unwrap_or(NonZeroU32::MIN)
}

impl Bucket {
    fn new(burst: usize, per_minute: usize) -> Self {
        let limiter =
            RateLimiter::direct(Quota::per_minute(count(per_minute)).allow_burst(count(burst)));
        Self { limiter, burst, credit: AtomicUsize::new(0) }
    }

    pub fn give(&self, tokens: usize) {
        let _ =
            self.credit.fetch_update(Relaxed, Relaxed, |held| Some(self.burst.min(held + tokens)));
    }

    pub fn try_take(&self, tokens: usize) -> bool {
        self.credit.fetch_update(Relaxed, Relaxed, |held| held.checked_sub(tokens)).is_ok()
            || self.limiter.check_n(count(tokens)).is_ok_and(|decision| decision.is_ok())
    }

    /// Waits for the tokens, or for a whole burst if that is less.
    pub async fn take(&self, tokens: usize) {
        if !self.try_take(tokens) {
            let _ = self.limiter.until_n_ready(count(tokens.min(self.burst))).await;
        }
    }
}
