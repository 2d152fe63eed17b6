//! Stating a cohort, extending it, and asking something of all its students.
//!
//! A request only marks each member with an action, in one transaction. `members` carries them out.

use std::{collections::HashSet, time::Duration};

use rootnode_api::{EventDetail, EventType, Forecast};
use rootnode_platform::Notification;

use super::pools::room_for;
use crate::{
    config::Policy,
    domain::cohort::{self, Action, Roster},
    error::{Error, Result},
    store::{Caller, ClockRecord, NewEvent, Store, Tx, with_deadline},
};

pub async fn state(store: &Store, roster: &Roster<'_>, actor: &str) -> Result<()> {
    with_deadline(async {
        let (mut tx, name) = (store.begin().await?, roster.name);
        tx.insert_cohort_if_new(name, roster.template).await?;
        let mut cohort = tx.lock_cohort(name).await?;
        check_template(&mut tx, roster).await?;
        let end = roster.end(cohort.ends_at, cohort.now);
        let new_end = end.is_some() && end != cohort.ends_at;
        (cohort.template, cohort.ends_at) = (roster.template.into(), end);

        // Read before the cohort is written, so that they have its old end.
        let mut environments = tx.lock_clocks_in_cohort(name).await?;
        tx.write_cohort(name, &cohort).await?;
        let listed: HashSet<_> = roster.student_ids.iter().copied().collect();
        for env in &mut environments {
            let stays = listed.contains(&*env.student_id);
            env.cohort.take_if(|_| !stays);
            env.clock.set_cohort_end(end.filter(|_| stays), cohort.now);
            env.clock.spared_until.take_if(|_| stays && new_end);
        }
        move_ends(&mut tx, &environments).await?;

        let live = environments.iter().filter(|env| !env.status.is_ending()).map(|env| env.id);
        let members = tx.members(name).await?;
        let change = roster.change(&members, &live.collect());
        tx.delete_members(name, &change.dropped).await?;
        tx.mark_members(name, &change.marks, actor).await?;
        tx.notify(Notification::Cohorts);
        tx.commit().await
    })
    .await
}

/// What [`state`] would do.
pub async fn forecast(store: &Store, roster: &Roster<'_>, policy: &Policy) -> Result<Forecast> {
    let members = with_deadline(async {
        let mut tx = store.begin().await?;
        check_template(&mut tx, roster).await?;
        tx.members(roster.name).await
    });
    let remove = roster.unlisted(&members.await?).map(|member| member.student_id.clone()).collect();
    let enrolled = store.enrolments(&roster.student_ids).await?;
    let clash = enrolled.iter().filter(|env| {
        !cohort::can_join(roster.name, roster.template, &env.template, env.cohort.as_deref())
    });
    let clash: HashSet<_> = clash.map(|env| &*env.student_id).collect();
    let conflicts = roster.student_ids.iter().filter(|id| clash.contains(*id));
    Ok(Forecast {
        template: roster.template.into(),
        create: roster.student_ids.len() - enrolled.len(),
        keep: enrolled.len() - clash.len(),
        remove,
        conflicts: conflicts.map(ToString::to_string).collect(),
        room: room_for(store, roster.template, policy).await?.try_into().unwrap_or_default(),
    })
}

pub async fn order(store: &Store, name: &str, action: Action, caller: &Caller) -> Result<()> {
    with_deadline(async {
        let mut tx = store.begin().await?;
        let mut cohort = tx.lock_cohort(name).await?;
        if let (Action::Reset | Action::CleanReset, Some(key)) = (action, &caller.idempotency_key) {
            if cohort.reset_key.replace(key.clone()).as_ref() == Some(key) {
                return Ok(());
            }
            tx.write_cohort(name, &cohort).await?;
        }
        let members = tx.members(name).await?;
        tx.mark_members(name, &cohort::order(&members, action), &caller.actor).await?;
        tx.notify(Notification::Cohorts);
        tx.commit().await
    })
    .await
}

pub async fn extend(store: &Store, name: &str, duration: Duration, actor: &str) -> Result<()> {
    with_deadline(async {
        let mut tx = store.begin().await?;
        let mut cohort = tx.lock_cohort(name).await?;
        let mut environments = tx.lock_clocks_in_cohort(name).await?;
        let until = cohort.now + duration;
        cohort.ends_at = cohort.ends_at.map(|end| end.max(until));
        tx.write_cohort(name, &cohort).await?;

        environments.retain(|env| !env.status.is_ending());
        let extend = |env: &mut ClockRecord| {
            env.clock.extend(until);
            env.clock.set_cohort_end(cohort.ends_at, cohort.now);
            NewEvent {
                environment_id: env.id,
                event_type: EventType::Extended,
                actor: actor.into(),
                detail: EventDetail { until: env.clock.extended_until, ..Default::default() },
            }
        };
        let events: Vec<_> = environments.iter_mut().map(extend).collect();
        move_ends(&mut tx, &environments).await?;
        tx.insert_events(&events).await?;
        tx.commit().await
    })
    .await
}

async fn move_ends(tx: &mut Tx, environments: &[ClockRecord]) -> Result<()> {
    tx.write_clocks(environments).await?;
    let moved = environments.iter().filter(|env| env.has_moved());
    tx.send_deadlines(moved.map(|env| (&*env.lab_id, env.destroy_at())).collect()).await
}

async fn check_template(tx: &mut Tx, roster: &Roster<'_>) -> Result<()> {
    let other = tx.other_template(roster.name, roster.template).await?;
    other.map_or(Ok(()), |template| Err(Error::CohortHasTemplate(template)))
}
