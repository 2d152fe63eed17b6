//! The background loops, one file each, and the driver that keeps them going.

mod certificates;
mod chores;
mod cohorts;
mod host_load;
mod host_loop;
mod images;
mod leases;
mod pools;
mod rate_limits;
mod reaper;
mod task_set;

use std::time::Duration;

use rootnode_service::LiveFile;
use tokio::task::JoinSet;

use crate::{config::Policy, store::Store};

const RETRY: Duration = Duration::from_millis(500);

type Task = fn(Store, LiveFile<Policy>) -> futures::future::BoxFuture<'static, anyhow::Result<()>>;

/// Ends only if a loop panics, which should end the process.
pub async fn run(store: Store, policy: LiveFile<Policy>) -> anyhow::Result<()> {
    let mut loops = JoinSet::new();
    let tasks: [(&str, Task); _] = [
        ("notifications", |store, _| Box::pin(async move { Ok(store.listen().await?) })),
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

/// Runs `attempt` again whenever it ends. An error that repeats at once is logged once.
pub async fn repeat<F>(name: &str, mut attempt: impl FnMut() -> F)
where
    F: Future<Output = anyhow::Result<()>>,
{
    /// An attempt that lasted this long had got past its earlier error.
    const RECOVERED: Duration = Duration::from_secs(30);
    let mut last_error = String::new();
    loop {
        let began = tokio::time::Instant::now();
        if let Err(error) = attempt().await {
            let error = format!("{error:#}");
            if error != last_error || began.elapsed() > RECOVERED {
                tracing::warn!("{name} will be tried again: {error}");
            }
            last_error = error;
        }
        tokio::time::sleep(RETRY).await;
    }
}
