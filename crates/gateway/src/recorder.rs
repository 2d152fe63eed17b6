//! Tells PostgreSQL who is at work, and that a gateway is there to see it.
//!
//! The first activity after a pause is written at once, so a student who comes back at the last
//! moment is kept. Further activity is written well within the environment's own idle limit.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use crate::{routes::Routes, store::Store};

/// A server takes two missed ones for an outage, and stops the idle clocks.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// The least time between two batches.
const BATCH_GAP: Duration = Duration::from_millis(100);
/// A class of 2,000 at work costs 200 row updates a second.
const LONGEST_SPACING: Duration = Duration::from_secs(10);
/// Three writes in a row may fail before a student at work looks idle.
const WRITES_PER_IDLE_LIMIT: f64 = 4.0;

/// The time between two writes for one environment.
fn spacing(idle_seconds: Option<f64>) -> Duration {
    let share =
        idle_seconds.and_then(|s| Duration::try_from_secs_f64(s / WRITES_PER_IDLE_LIMIT).ok());
    share.map_or(LONGEST_SPACING, |share| share.min(LONGEST_SPACING))
}

pub async fn beat(store: &Store) -> anyhow::Result<()> {
    loop {
        store.heartbeat().await?;
        sleep(HEARTBEAT).await;
    }
}

pub async fn write_batches(store: &Store, routes: &Routes) -> anyhow::Result<()> {
    let mut last_written = HashMap::new();
    loop {
        last_written.retain(|_, at: &mut Instant| at.elapsed() < LONGEST_SPACING);
        let mut due = routes.all();
        due.retain(|followed| {
            followed.activity.is_unwritten() && !followed.route.status.is_ending()
        });
        if due.is_empty() {
            routes.activity_bell.notified().await;
            continue;
        }
        due.retain(|followed| {
            let last = last_written.get(&followed.route.environment_id);
            last.is_none_or(|at| at.elapsed() >= spacing(followed.route.idle_seconds))
        });
        if !due.is_empty() {
            due.iter().for_each(|followed| followed.activity.clear());
            let ids: Vec<_> = due.iter().map(|followed| followed.route.environment_id).collect();
            let outcome = store.record_activity_of(&ids).await;
            let written: HashSet<_> = outcome.iter().flatten().copied().collect();
            for (followed, id) in due.iter().zip(ids) {
                if written.contains(&id) {
                    last_written.insert(id, Instant::now());
                } else {
                    followed.activity.note();
                }
            }
            outcome?;
        }
        sleep(BATCH_GAP).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_spaced_well_within_any_idle_limit() {
        assert_eq!(spacing(Some(2.0)), Duration::from_millis(500));
        for long in [Some(1800.0), Some(f64::INFINITY), None] {
            assert_eq!(spacing(long), LONGEST_SPACING);
        }
    }
}
