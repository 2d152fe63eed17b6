//! Warns of idle environments and destroys abandoned ones. Every server may run it at once.

use rootnode_service::LiveFile;

use crate::{config::Policy, domain::watch::Watch, service, store::Store};

pub async fn run(store: Store, mut file: LiveFile<Policy>) -> anyhow::Result<()> {
    let mut paused = false;
    loop {
        let policy = file.get();
        store.copy_idle_rules(&policy).await?;
        store.copy_ignored_activity(&policy).await?;
        let watches = store.watches().await?;
        let gateway_down = watches.values().find_map(Watch::gateway_down_since);
        if let Some(since) = gateway_down.filter(|_| !paused) {
            tracing::warn!(%since, "no gateway is up, so the idle clocks stand still");
        }
        paused = gateway_down.is_some();
        service::reap(&store, &watches, &policy).await?;
        store.forget_old_requests().await?;
        store.forget_old_refusals().await?;
        store.forget_expired_login_codes().await?;
        // An edit of the policy moves `destroy_at` at once.
        let _ = tokio::time::timeout(policy.reaper_interval, file.changed()).await;
    }
}
