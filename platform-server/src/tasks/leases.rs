//! Runs a loop for each host whose lease this server holds, and follows edits of `lab_hosts`.

use std::{collections::HashMap, time::Duration};

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{host_loop, repeat};
use crate::{agent::Address, store::Store};

const RENEW_EVERY: Duration = Duration::from_secs(1);

pub async fn run(store: Store) -> anyhow::Result<()> {
    let mut leases = store.leases().await?;
    let mut loops: HashMap<String, (Address, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        let held: Vec<_> = loops.keys().cloned().collect();
        let mut before = std::mem::take(&mut loops);
        for address in leases.renew(&held).await? {
            let id = address.lab_host_id.clone();
            let going =
                before.remove(&id).filter(|(old, task)| *old == address && !task.is_finished());
            loops.insert(
                id,
                going.unwrap_or_else(|| (address.clone(), spawn(store.clone(), address))),
            );
        }
        drop(before);
        tokio::time::sleep(RENEW_EVERY).await;
    }
}

fn spawn(store: Store, address: Address) -> AbortOnDropHandle<()> {
    let span = tracing::info_span!("host", id = address.lab_host_id);
    let task = async move { repeat("the connection", || host_loop::run(&store, &address)).await };
    AbortOnDropHandle::new(tokio::spawn(task.instrument(span)))
}
