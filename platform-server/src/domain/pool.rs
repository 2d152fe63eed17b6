//! How fast a warm pool is filled.

use std::time::Duration;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(5 * 60);

/// How long a pool starts no lab after this many failures in a row.
pub fn back_off(failures: u32) -> Duration {
    let seconds = 2u64.saturating_pow(failures.saturating_sub(1));
    Duration::from_secs(seconds).min(LONGEST_BACK_OFF)
}

/// How many labs to start now. `retry_due` is `None` for a pool that has not failed. After a failure,
/// one lab at a time finds out whether the template works again.
pub fn labs_to_start(wanted: i64, ready: i64, starting: i64, retry_due: Option<bool>) -> i64 {
    let missing = wanted - ready - starting;
    retry_due.map_or(missing, |due| missing.min((due && starting == 0).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_pool_waits_twice_as_long_each_time_and_tries_one_lab() {
        let waits = [1, 2, 3, 9, 10, u32::MAX].map(|failures| back_off(failures).as_secs());
        assert_eq!(waits, [1, 2, 4, 256, 300, 300]);
        let starts = [(0, None), (0, Some(false)), (0, Some(true)), (1, Some(true))];
        assert_eq!(starts.map(|(starting, due)| labs_to_start(9, 2, starting, due)), [7, 0, 1, 0]);
    }
}
