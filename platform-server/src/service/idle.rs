//! Keeps one environment from the reaper.

use std::time::Duration;

use rootnode_api::{EventDetail, EventType};
use uuid::Uuid;

use super::apply::lock_live;
use crate::{
    domain::expiry::Clock,
    error::Result,
    store::{EnvironmentTx, Store, with_deadline},
};

pub async fn record_activity(store: &Store, id: Uuid) -> Result<()> {
    if store.record_activity(id).await? {
        return Ok(());
    }
    // Says why not.
    with_deadline(lock_live(store, id)).await.map(drop)
}

/// Idleness destroys nothing for `duration` from now.
pub async fn extend(store: &Store, id: Uuid, duration: Duration, actor: &str) -> Result<()> {
    with_deadline(async {
        let mut env = lock_live(store, id).await?;
        let until = env.now + duration;
        move_end(&mut env, |clock| clock.extend(until)).await?;
        let until = env.clock.extended_until;
        env.event(EventType::Extended, actor, EventDetail { until, ..Default::default() });
        env.commit().await
    })
    .await
}

/// Changes the clock, and tells the lab's host if that moves the environment's end.
pub(super) async fn move_end(
    env: &mut EnvironmentTx,
    change: impl FnOnce(&mut Clock),
) -> Result<()> {
    let before = env.destroy_at();
    change(&mut env.clock);
    let moved = Some(env.destroy_at()).filter(|after| *after != before);
    env.tx.send_deadlines(Vec::from_iter(moved.map(|at| (env.lab.lab_id.as_str(), at)))).await
}
