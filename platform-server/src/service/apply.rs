//! Has `domain` decide about a locked environment, and carries its effects out.

use rootnode_api::Status;
use uuid::Uuid;

use super::allocation::{self, Order};
use crate::{
    config::Policy,
    domain::{
        self, DesiredState, Disposal, Effect, Failure, Illegal, Input, Replacement,
        expiry::TIME_TO_TIDY_UP,
    },
    error::{Error, Result},
    store::{EnvironmentTx, SYSTEM, Store},
};

/// For a request that means nothing to an environment which is ending.
pub async fn lock_live(store: &Store, id: Uuid) -> Result<EnvironmentTx> {
    let env = store.lock(id).await?;
    if env.status.is_ending() { Err(Error::Illegal(env.state())) } else { Ok(env) }
}

/// `actor` is named by the event that `input` causes. What follows from that is the system's doing.
pub async fn apply(
    env: &mut EnvironmentTx,
    input: Input,
    mut actor: &str,
    policy: &Policy,
) -> Result<()> {
    let mut next = Some(input);
    while let Some(input) = next.take() {
        let effects =
            domain::decide(env.state(), input).map_err(|Illegal| Error::Illegal(env.state()))?;
        for effect in effects {
            match effect {
                Effect::Want(desired) => env.want(desired, false).await?,
                Effect::Save => env.want(DesiredState::Stopped, true).await?,
                Effect::Replace(why, disposal) => {
                    next = Some(replace(env, why, disposal, policy).await?)
                }
                Effect::Fail(failure) => env.fail(&failure).await?,
                Effect::Record(event, to) => {
                    env.record(event, to, std::mem::replace(&mut actor, SYSTEM))
                }
                Effect::DeleteKeptWork => env.delete_kept_work().await?,
                Effect::RestartIdleClock => env.clock.restart(env.now),
                Effect::PostponeExpiry => env.clock.spare(env.now + TIME_TO_TIDY_UP),
            }
        }
    }
    Ok(())
}

pub async fn end_if_gone(env: &mut EnvironmentTx, policy: &Policy) -> Result<()> {
    if env.status == Status::Destroying && env.labs_are_gone().await? {
        apply(env, Input::LabsGone, SYSTEM, policy).await?;
    }
    Ok(())
}

/// Any change may be the one that ends a destroy.
pub async fn commit(mut env: EnvironmentTx, policy: &Policy) -> Result<()> {
    end_if_gone(&mut env, policy).await?;
    env.commit().await
}

/// The new lab is of the template as it is now, or like the old one if the template is gone.
async fn replace(
    env: &mut EnvironmentTx,
    why: Replacement,
    disposal: Disposal,
    policy: &Policy,
) -> Result<Input> {
    let template = policy.templates.get(&env.template);
    let spec = match template {
        Some(template) => template.spec.clone(),
        None => env.spec().await?,
    };
    let order = Order {
        environment: env.id,
        student_id: &env.student_id,
        template: &env.template,
        spec: &spec,
        opened_late: template.is_some_and(|template| template.keep_opened_late),
        replaces: Some(&env.lab),
    };
    // Otherwise an earlier request is still waiting on the old lab.
    let requested = matches!(why, Replacement::Requested(..));
    let lab = match allocation::allocate(&mut env.tx, &order).await {
        Err(refusal @ (Error::NoHost(_) | Error::FleetFull(_))) if !requested => {
            return Ok(Input::NoRoom(why, Failure::new(refusal.code(), refusal.to_string())));
        }
        lab => lab?,
    };
    if !requested {
        env.pass_request_to(&lab).await?;
    }
    match disposal {
        Disposal::SetAside => env.want(DesiredState::Stopped, true).await?,
        Disposal::Leave => {}
        Disposal::Remove => env.want(DesiredState::Absent, false).await?,
    }
    env.point_at(lab);
    Ok(Input::Replaced(why))
}
