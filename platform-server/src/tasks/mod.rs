//! The background loops, one file each, and the driver that keeps them going.

mod certificates;
mod cohorts;
mod host_load;
mod host_loop;
mod images;
mod leases;
mod pools;
mod rate_limits;
mod reaper;
mod task_set;
mod waiting;

use rootnode_service::{LiveFile, repeat};
use tokio::task::JoinSet;

use crate::{config::Policy, store::Store};

type Task = fn(Store, LiveFile<Policy>) -> futures::future::BoxFuture<'static, anyhow::Result<()>>;

/// Ends only if a loop panics, which should end the process.
pub async fn run(store: Store, policy: LiveFile<Policy>) -> anyhow::Result<()> {
    let mut loops = JoinSet::new();
    let tasks: [(&str, Task); _] = [
        ("notifications", |store, _| Box::pin(async move { Ok(store.database.listen().await?) })),
        ("host leases", |store, policy| Box::pin(leases::run(store, policy))),
        ("host load", |store, _| Box::pin(host_load::run(store))),
        ("certificates", |store, _| Box::pin(certificates::run(store))),
        ("the reaper", |store, policy| Box::pin(reaper::run(store, policy))),
        ("the pools", |store, policy| Box::pin(pools::run(store, policy))),
        ("the cohorts", |store, policy| Box::pin(cohorts::run(store, policy))),
    ];
    for (name, task) in tasks {
        let (store, policy) = (store.clone(), policy.clone());
        loops.spawn(repeat(name, move || task(store.clone(), policy.clone())));
    }
    loops.join_next().await.transpose()?;
    Ok(())
}
