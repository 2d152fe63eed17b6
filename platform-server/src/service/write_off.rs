//! Gives up the labs of a removed host, which will never confirm that they are gone.

use rootnode_proto::code;
use serde_json::json;
use uuid::Uuid;

use super::apply::{apply, commit};
use crate::{
    config::Policy,
    domain::{DesiredState, Failure, Input},
    store::{Result, SYSTEM, Store, with_deadline},
};

pub async fn write_off(store: &Store, host: &str, actor: &str, policy: &Policy) -> Result<()> {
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
    env.event("host_written_off", actor, json!({ "lab_host_id": host }));
    if env.lab.lab_host_id == host && !env.lab.released {
        if env.lab.desired != DesiredState::Absent {
            let detail = format!("the lab's host, {host}, was written off");
            apply(&mut env, Input::Lost(Failure::new(code::LAB_LOST, detail)), SYSTEM, policy)
                .await?;
        }
        env.tx.release(&mut env.lab).await?;
    }
    env.release_labs_on(host).await?;
    commit(env, policy).await
}
