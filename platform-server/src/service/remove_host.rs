//! Removes a host for good: one that is empty, or one that is lost, with its labs.

use rootnode_api::{ErrorCode, EventDetail, EventType, Host};
use uuid::Uuid;

use super::apply::{apply, commit};
use crate::{
    config::Policy,
    domain::{DesiredState, Failure, Input},
    error::{Error, Result},
    store::{SYSTEM, Store, with_deadline},
};

pub async fn remove_host(store: &Store, host: &str) -> Result<()> {
    remove_unless(store, host, |host| (host.labs > 0).then_some(Error::HostHasLabs(host.labs)))
        .await
}

async fn remove_unless(
    store: &Store,
    id: &str,
    objection: impl FnOnce(&Host) -> Option<Error>,
) -> Result<()> {
    with_deadline(async {
        let mut tx = store.begin().await?;
        // So that no lab is placed on it between the look and the removal.
        let host = tx.lock_capacity(Some(id)).await?.pop();
        host.and_then(|host| objection(&host.status)).map_or(Ok(()), Err)?;
        tx.remove_host(id).await?;
        tx.commit().await
    })
    .await
}

/// The host will never confirm that its labs are gone, so they are given up. Only with `force` may it
/// be one that answers.
pub async fn write_off(
    store: &Store,
    host: &str,
    force: bool,
    actor: &str,
    policy: &Policy,
) -> Result<()> {
    remove_unless(store, host, |host| (host.reachable && !force).then_some(Error::HostAnswers))
        .await?;
    tracing::warn!(host, "writing off a host");
    // Warm labs first. That waits for any claim under way, whose lab the next statement sees.
    store.release_warm_labs(host).await?;
    for id in store.environments_with_labs_on(host).await? {
        with_deadline(write_off_environment(store, id, host, actor, policy)).await?;
    }
    Ok(())
}

async fn write_off_environment(
    store: &Store,
    id: Uuid,
    host: &str,
    actor: &str,
    policy: &Policy,
) -> Result<()> {
    let mut env = store.lock(id).await?;
    let detail = EventDetail { lab_host_id: Some(host.into()), ..Default::default() };
    env.event(EventType::HostWrittenOff, actor, detail);
    if env.lab.lab_host_id == host && !env.lab.released {
        if env.lab.desired != DesiredState::Absent {
            let detail = format!("the lab's host, {host}, was written off");
            apply(&mut env, Input::Lost(Failure::new(ErrorCode::LabLost, detail)), SYSTEM, policy)
                .await?;
        }
        env.tx.release(&mut env.lab).await?;
    }
    env.release_labs_on(host).await?;
    commit(env, policy).await
}
