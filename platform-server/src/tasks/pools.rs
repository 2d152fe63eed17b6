//! Keeps each template's warm pool at its size. Every server may run it at once.

use std::time::Duration;

use rootnode_service::LiveFile;

use crate::{config::Policy, service, store::Store};

const BUSY_TICK: Duration = Duration::from_millis(250);
/// With no pool in the policy, there can only be leftovers to drop.
const IDLE_TICK: Duration = Duration::from_secs(10);

pub async fn run(store: Store, mut file: LiveFile<Policy>) -> anyhow::Result<()> {
    loop {
        let policy = file.get();
        store.trim_pools(&policy).await?;
        service::refill_pools(&store, &policy).await?;
        let any = policy.templates.values().any(|template| template.warm > 0);
        let _ = tokio::time::timeout(if any { BUSY_TICK } else { IDLE_TICK }, file.changed()).await;
    }
}
