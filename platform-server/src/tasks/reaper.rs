//! Warns of idle environments and destroys abandoned ones. Every server may run it at once.

use rootnode_service::LiveFile;

use crate::{config::Policy, service, store::Store};

pub async fn run(store: Store, mut file: LiveFile<Policy>) -> anyhow::Result<()> {
    loop {
        let policy = file.get();
        store.adopt_idle_rules(&policy).await?;
        store.adopt_ignored_activity(&policy).await?;
        store.warn_idle().await?;
        for id in store.overdue().await? {
            service::reap(&store, id, &policy).await?;
        }
        store.forget_old_records().await?;
        store.forget_expired_tickets().await?;
        // An edit moves `destroy_at` at once.
        let _ = tokio::time::timeout(policy.reaper_interval, file.changed()).await;
    }
}
