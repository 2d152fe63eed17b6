//! Reset, suspend, resume and destroy.

use serde_json::json;
use uuid::Uuid;

use super::apply::{apply, end_if_gone};
use crate::{
    config::Policy,
    domain::{Input, Request},
    error::Result,
    store::{Caller, EnvironmentTx, OperationRef, Store, with_deadline},
};

pub async fn request(
    store: &Store,
    id: Uuid,
    request: Request,
    policy: &Policy,
    caller: &Caller,
) -> Result<OperationRef> {
    with_deadline(async {
        let mut tx = store.begin().await?;
        // The other requests need no key, since repeating them does nothing.
        let keyed = match request {
            Request::Reset { clean } => Some(json!(["reset", id, clean]).to_string()),
            _ => None,
        };
        if let Some(keyed) = &keyed
            && let Some(operation) = tx.earlier_request(caller, keyed).await?
        {
            return Ok(operation);
        }
        let mut env = tx.lock_environment(id).await?;
        apply_request(&mut env, request, &caller.actor, policy).await?;
        // A host that has since gone silent may be all that a destroy was waiting for.
        end_if_gone(&mut env, policy).await?;
        if let Some(keyed) = &keyed {
            env.remember_request(caller, keyed).await?;
        }
        let operation = env.operation();
        // A repeat that changes nothing writes nothing.
        if env.has_events() {
            env.commit().await?;
        }
        Ok(operation)
    })
    .await
}

pub(super) async fn apply_request(
    env: &mut EnvironmentTx,
    request: Request,
    actor: &str,
    policy: &Policy,
) -> Result<()> {
    let silent = matches!(request, Request::Reset { .. }) && env.host_is_silent().await?;
    let silent_host = silent.then(|| env.lab.lab_host_id.clone());
    apply(env, Input::Request { request, silent_host }, actor, policy).await
}
