//! Runs a loop for each host whose lease this server holds, follows edits of `lab_hosts`, and
//! is the timer that guarantees those loops progress.

use std::{collections::HashMap, sync::Arc, time::Duration};

use rootnode_service::LiveFile;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{host_loop::HostLoop, repeat};
use crate::{agent::Address, config::Policy, store::Store};

const RENEW_EVERY: Duration = Duration::from_secs(1);

pub async fn run(store: Store, policy: LiveFile<Policy>) -> anyhow::Result<()> {
    let leases = Arc::new(Mutex::new(store.leases().await?));
    let mut loops: HashMap<String, (Address, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        let held: Vec<_> = loops.keys().cloned().collect();
        let mut before = std::mem::take(&mut loops);
        let leased = leases.lock().await.renew(&held).await?;
        for address in leased {
            let id = address.lab_host_id.clone();
            let going =
                before.remove(&id).filter(|(old, task)| *old == address && !task.is_finished());
            loops.insert(
                id,
                going.unwrap_or_else(|| {
                    let (store, policy, leases) = (store.clone(), policy.clone(), leases.clone());
                    let allowance = Arc::default();
                    (address.clone(), spawn(HostLoop { store, policy, leases, address, allowance }))
                }),
            );
        }
        drop(before);
        store.wake_busy_hosts().await?;
        tokio::time::sleep(RENEW_EVERY).await;
    }
}

fn spawn(host: HostLoop) -> AbortOnDropHandle<()> {
    let span = tracing::info_span!("host", id = host.address.lab_host_id);
    let task = async move { repeat("the connection", || host.run()).await };
    AbortOnDropHandle::new(tokio::spawn(task.instrument(span)))
}
