//! Runs a loop for each host whose lease this server holds, follows edits of `lab_hosts`, and
//! is the timer that guarantees those loops progress.

use std::{sync::Arc, time::Duration};

use rootnode_service::{LiveFile, repeat};
use tokio::sync::Mutex;
use tokio_util::task::JoinMap;
use tracing::Instrument;

use super::{host_loop::HostLoop, task_set};
use crate::{config::Policy, hosts::Address, store::Store};

const RENEW_EVERY: Duration = Duration::from_secs(1);

pub async fn run(store: Store, policy: LiveFile<Policy>) -> anyhow::Result<()> {
    let leases = Arc::new(Mutex::new(store.leases().await?));
    let host_loop = |address: &Address| {
        let (store, policy, leases) = (store.clone(), policy.clone(), leases.clone());
        let host =
            HostLoop { store, policy, leases, address: address.clone(), limits: Arc::default() };
        let span = tracing::info_span!("host", id = address.lab_host_id);
        async move { repeat("the connection", || host.run()).await }.instrument(span)
    };
    let mut loops = JoinMap::<Address, ()>::new();
    loop {
        let held: Vec<_> = loops.keys().map(|host| host.lab_host_id.clone()).collect();
        let leased = leases.lock().await.renew(&held).await?;
        task_set::follow(&mut loops, leased, host_loop);
        store.wake_busy_hosts().await?;
        tokio::time::sleep(RENEW_EVERY).await;
    }
}
