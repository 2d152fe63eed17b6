//! Warns of idle environments, and ends those that are past their time.
//!
//! Nothing happens on a host that has not just been heard from. Each is looked at again under its
//! row's lock, so that activity which came first wins.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use rootnode_api::{EventDetail, EventType};
use uuid::Uuid;

use super::apply::{apply, commit};
use crate::{
    config::Policy,
    domain::{Input, watch::Watch},
    error::Result,
    store::{ClockRecord, NewEvent, REAPER, Store, with_deadline},
};

/// How many rows one transaction holds.
const BATCH: usize = 500;

type Watches = HashMap<String, Watch>;

/// `watches` must be read first, so that the clocks have every outage that they know to be over.
pub async fn reap(store: &Store, watches: &Watches, policy: &Policy) -> Result<()> {
    let (mut outdated, mut overdue) = (Vec::new(), Vec::new());
    for env in store.clocks().await? {
        if env.differs_from_row() || needs_warning(&env, watches) {
            outdated.push(env.id);
        }
        let watch = watches.get(&env.lab_host_id).filter(|watch| watch.host_is_up());
        let due =
            |watch: &&Watch| env.clock.due(env.status, watch.now, watch.watched_until()).is_some();
        overdue.extend(watch.filter(due).map(|watch| (env.id, watch.watched_until())));
    }
    for ids in outdated.chunks(BATCH) {
        with_deadline(bring_up_to_date(store, ids, watches)).await?;
    }
    for (id, watched_until) in overdue {
        with_deadline(end(store, id, watched_until, policy)).await?;
    }
    Ok(())
}

fn needs_warning(env: &ClockRecord, watches: &Watches) -> bool {
    let watched_until = watches.get(&env.lab_host_id).and_then(Watch::watched_until);
    watched_until.is_some_and(|until| env.clock.needs_warning(env.status, until))
}

/// Writes warnings, and the `destroy_at` that a gateway's write or an edit of the policy has moved.
async fn bring_up_to_date(store: &Store, ids: &[Uuid], watches: &Watches) -> Result<()> {
    let mut tx = store.begin().await?;
    let mut environments = tx.lock_clocks(ids).await?;
    let warn = |env: &mut ClockRecord| {
        env.clock.warned = true;
        NewEvent {
            environment_id: env.id,
            event_type: EventType::IdleWarning,
            actor: REAPER.into(),
            detail: EventDetail { destroy_at: env.destroy_at(), ..Default::default() },
        }
    };
    let idle = environments.iter_mut().filter(|env| needs_warning(env, watches));
    tx.insert_events(&idle.map(warn).collect::<Vec<_>>()).await?;
    tx.write_clocks(&environments).await?;
    tx.commit().await
}

async fn end(
    store: &Store,
    id: Uuid,
    watched_until: Option<DateTime<Utc>>,
    policy: &Policy,
) -> Result<()> {
    let mut env = store.lock(id).await?;
    let Some(why) = env.clock.due(env.status, env.now, watched_until) else { return Ok(()) };
    apply(&mut env, Input::Expired(why), REAPER, policy).await?;
    commit(env, policy).await
}
