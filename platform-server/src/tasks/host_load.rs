//! Keeps `host_load` short, since every cold create reads all of it. Every server may run it at once.

use std::time::Duration;

use crate::store::Store;

/// The busiest second adds a few thousand rows.
const TICK: Duration = Duration::from_secs(1);

pub async fn run(store: Store) -> anyhow::Result<()> {
    loop {
        store.merge_host_load().await?;
        tokio::time::sleep(TICK).await;
    }
}
