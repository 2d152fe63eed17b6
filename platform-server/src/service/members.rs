//! Carries out what a cohort's students are marked with, one student in each transaction.
//! Only a fleet with no room at all refuses the rest of a roster at once.

use uuid::Uuid;

use super::{
    apply::commit,
    create::{self, NewEnvironment},
    idle::move_end,
    pools::room_for,
    request::apply_request,
};
use crate::{
    config::Policy,
    domain::cohort::{self, Action},
    error::{Error, Result},
    store::{EnvironmentTx, MemberTask, Store, Tx, with_deadline},
};

/// False when no student is due.
pub async fn act_on_a_member(store: &Store, policy: &Policy) -> Result<bool> {
    let next = async {
        let mut tx = store.begin().await?;
        Ok(tx.lock_next_member().await?.map(|task| (task, tx)))
    };
    let Some((task, tx)) = with_deadline(next).await? else { return Ok(false) };
    match with_deadline(task.origin.clone().causes(carry_out(&task, tx, policy))).await {
        Ok(()) => {}
        Err(error @ Error::Database(_)) => return Err(error),
        Err(refusal) => refuse(store, &task, &refusal, policy).await?,
    }
    Ok(true)
}

async fn carry_out(task: &MemberTask, mut tx: Tx, policy: &Policy) -> Result<()> {
    let live = tx.lock_student(&task.student_id).await?;
    let own = live.filter(|id| task.environment_id == Some(*id) && task.action != Action::Create);
    let mut env = match own {
        Some(id) => tx.lock_environment(id).await?,
        None if task.action.enrols() => enrol(task, tx, live, policy).await?,
        None => {
            tx.finish_member(task, task.environment_id).await?;
            return tx.commit().await;
        }
    };
    if let Some(request) = task.action.request(env.status) {
        apply_request(&mut env, request, &task.actor, policy).await?;
    }
    env.tx.finish_member(task, Some(env.id)).await?;
    commit(env, policy).await
}

/// Makes the student's environment, or takes in the one that they have.
async fn enrol(
    task: &MemberTask,
    mut tx: Tx,
    live: Option<Uuid>,
    policy: &Policy,
) -> Result<EnvironmentTx> {
    let cohort = tx.cohort(&task.cohort).await?;
    let mut env = match live {
        Some(id) => tx.lock_environment(id).await?,
        None => {
            let new =
                NewEnvironment { student_id: &task.student_id, template: Some(&cohort.template) };
            create::insert(tx, &new, policy, &task.actor).await?
        }
    };
    if env.status.is_ending() {
        return Err(Error::Illegal(env.state()));
    }
    if !cohort::can_join(&task.cohort, &cohort.template, &env.template, env.cohort.as_deref()) {
        return Err(Error::StudentHasOne(env.id, env.state()));
    }
    env.cohort = Some(task.cohort.clone());
    // A backup that has a new environment has its cohort's end too.
    if live.is_some() {
        move_end(&mut env, |clock| clock.set_cohort_end(cohort.ends_at, cohort.now)).await?;
    } else {
        env.clock.set_cohort_end(cohort.ends_at, cohort.now);
    }
    Ok(env)
}

async fn refuse(store: &Store, task: &MemberTask, refusal: &Error, policy: &Policy) -> Result<()> {
    // A host that is restarting, or an environment that is between states.
    let wait = task.recent && matches!(refusal, Error::NoHost(_) | Error::Illegal(_));
    store.refuse_member(task, refusal, wait).await?;
    if task.action.enrols()
        && matches!(refusal, Error::NoHost(_) | Error::FleetFull(_))
        && has_no_lab_for(store, &task.cohort, policy).await?
    {
        store.refuse_members_without_environments(task, refusal, wait).await?;
    }
    Ok(())
}

/// One refusal does not show this: its student may have lost a race, or be unable to use a warm lab.
async fn has_no_lab_for(store: &Store, cohort: &str, policy: &Policy) -> Result<bool> {
    let template = store.cohort_template(cohort).await?.ok_or(Error::NoCohort)?;
    let pools = store.pools(policy).await?;
    let none_warm = pools.iter().any(|pool| pool.template == template && pool.ready == 0);
    Ok(none_warm && room_for(store, &template, policy).await? == 0)
}
