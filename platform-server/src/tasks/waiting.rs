//! Serves one host's labs that wait on the platform: for admission, or to be saved.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use rootnode_platform::Notification;
use rootnode_proto::LabId;
use rootnode_service::LiveFile;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::rate_limits::RateLimits;
use crate::{
    config::Policy,
    hosts::Agent,
    service::{self, Step},
    snapshots,
    store::{Store, WaitingLab},
};

const RETRY: Duration = Duration::from_millis(500);
const SAVES_PER_HOST: usize = 3;
/// A save that has failed for this long is shown as blocked.
const BLOCKED_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Waiting {
    pub store: Store,
    pub agent: Agent,
    pub policy: LiveFile<Policy>,
    pub limits: Arc<RateLimits>,
}

impl Waiting {
    pub async fn run(&self, host: &str) -> anyhow::Result<Infallible> {
        let mut wakes = self.store.database.subscribe(Notification::Host(host.into()));
        let (mut saves, mut under_way) = (FuturesUnordered::new(), HashSet::new());
        let mut first_tries = HashMap::new();
        loop {
            let (to_save, to_admit): (Vec<_>, Vec<_>) =
                self.store.waiting_labs(host).await?.into_iter().partition(|lab| lab.saving);
            if !to_admit.is_empty() {
                service::admit(&self.store, host, &self.policy.get()).await?;
            }
            let unsaved: HashSet<_> = to_save.iter().map(|lab| lab.lab_id.clone()).collect();
            first_tries.retain(|id, _| unsaved.contains(id));
            // Those that have not failed yet go first, so that a few which keep failing starve none.
            let (tried, fresh): (Vec<_>, Vec<_>) =
                to_save.into_iter().partition(|lab| first_tries.contains_key(&lab.lab_id));
            for lab in fresh.into_iter().chain(tried) {
                if saves.len() < SAVES_PER_HOST && under_way.insert(lab.lab_id.clone()) {
                    let first_try =
                        *first_tries.entry(lab.lab_id.clone()).or_insert_with(Instant::now);
                    saves.push(AbortOnDropHandle::new(tokio::spawn(
                        self.clone().save(lab, first_try),
                    )));
                }
            }
            tokio::select! {
                () = wakes.next(Duration::MAX) => {}
                Some(done) = saves.next() => { under_way.remove(&done?); }
            }
        }
    }

    async fn save(self, lab: WaitingLab, first_try: Instant) -> LabId {
        let Self { store, agent, policy, limits } = self;
        if let Err(error) = snapshots::save(&store, agent, &lab, &policy).await {
            tracing::warn!(lab = %lab.lab_id, "the save will be tried again: {error:#}");
            if first_try.elapsed() >= BLOCKED_AFTER {
                let reason = format!("its work cannot be saved: {error:#}");
                // If this fails too, the next attempt writes it.
                let _ =
                    service::block(&store, &lab.lab_id, lab.generation, Step::Save, &reason).await;
            }
            sleep(RETRY).await;
            limits.failures.take(1).await;
        }
        lab.lab_id
    }
}
