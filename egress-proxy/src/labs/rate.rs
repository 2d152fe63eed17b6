//! A limit on how often something happens, with room for a burst.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub struct Rate {
    interval: Duration,
    burst: Duration,
    /// When everything taken so far would have been due at the steady rate.
    due: Mutex<Instant>,
}

impl Rate {
    pub fn new(a_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / a_second;
        Self { interval, burst: interval * burst, due: Mutex::new(Instant::now()) }
    }

    /// Takes one turn, if there is one.
    pub fn take(&self, now: Instant) -> bool {
        let mut due = self.due.lock();
        let next = now.max(*due) + self.interval;
        let available = next <= now + self.burst;
        if available {
            *due = next;
        }
        available
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_steady_rate_and_rest_saves_up_one_burst_at_most() {
        let rate = Rate::new(10, 30);
        let start = Instant::now();
        let turns = |s| (0..100).filter(|_| rate.take(start + Duration::from_secs(s))).count();
        assert_eq!([turns(0), turns(1), turns(100)], [30, 10, 30]);
    }
}
