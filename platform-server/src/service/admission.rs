//! Lets in, in order, the waiting labs whose room another lab has left. Those that wait for a lab
//! which cannot be removed are placed again.

use rootnode_api::ErrorCode;
use rootnode_platform::Notification;

use super::apply::{apply, commit};
use crate::{
    config::Policy,
    domain::{DesiredState, Failure, Input, placement},
    error::Result,
    store::{LabRecord, SYSTEM, Store, with_deadline},
};

pub async fn admit(store: &Store, host: &str, policy: &Policy) -> Result<()> {
    for (lab, failure) in with_deadline(admit_what_fits(store, host)).await? {
        with_deadline(place_again(store, lab, failure, policy)).await?;
    }
    Ok(())
}

/// Returns the labs that wait in vain.
async fn admit_what_fits(store: &Store, id: &str) -> Result<Vec<(LabRecord, Failure)>> {
    let mut tx = store.begin().await?;
    let Some(host) = tx.lock_capacity(Some(id)).await?.pop() else { return Ok(Vec::new()) };
    let mut waiting = tx.lock_waiting_labs(id).await?;
    let needs: Vec<_> = waiting.iter().map(|lab| lab.resources).collect();
    let admissible = placement::admissible(&host, &needs);
    if admissible > 0 {
        tx.admit(&waiting[..admissible]).await?;
        tx.notify(Notification::Host(id.into()));
    }
    tx.commit().await?;
    let stranded =
        waiting.split_off(waiting.len() - placement::stranded(&host, &needs[admissible..]));
    let failure = || Failure::new(ErrorCode::FleetFull, host.out_of("room"));
    Ok(stranded.into_iter().map(|lab| (lab, failure())).collect())
}

async fn place_again(
    store: &Store,
    lab: LabRecord,
    failure: Failure,
    policy: &Policy,
) -> Result<()> {
    let Some(id) = lab.environment_id else { return Ok(()) };
    let mut env = store.lock(id).await?;
    if env.lab.lab_id != lab.lab_id || env.lab.admitted || env.lab.desired != DesiredState::Running
    {
        return Ok(());
    }
    apply(&mut env, Input::Stranded(failure), SYSTEM, policy).await?;
    commit(env, policy).await
}
