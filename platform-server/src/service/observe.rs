//! Records what a host reports. A report counts only for that host's own labs, and only while the
//! generation that it speaks of still stands.

use std::cmp::Ordering;

use rootnode_api::{ErrorCode, Status};
use rootnode_platform::Notification;
use rootnode_proto::{LabId, labhost::Phase};
use uuid::Uuid;

use super::{
    apply::{apply, commit},
    blocked::{Step, block},
    pools,
};
use crate::{
    config::Policy,
    domain::{DesiredState, Failure, Input},
    error::Result,
    hosts::report::Report,
    store::{EnvironmentTx, LabRecord, SYSTEM, Store, Tx, with_deadline},
};

#[derive(Debug, PartialEq)]
enum Verdict {
    /// Stale, or known already.
    Ignore,
    Record,
    /// The host holds a state that this database never asked for: it was restored from before the
    /// lab's last change. It stops steering the lab, which stays as it is, as an orphan.
    Ahead,
}

fn judge(lab: &LabRecord, report: &Report) -> Verdict {
    let asked_for = match report.phase {
        Phase::Running | Phase::Failed => lab.desired == DesiredState::Running,
        Phase::Stopped => lab.desired == DesiredState::Stopped,
        Phase::Absent => lab.desired == DesiredState::Absent,
        Phase::Converging | Phase::Unspecified => true,
    };
    let known = lab.reported_generation == lab.generation
        && match report.phase {
            Phase::Converging => true,
            Phase::Running | Phase::Stopped => lab.is_settled() && lab.facts == report.facts,
            _ => false,
        };
    match report.generation.cmp(&lab.generation) {
        _ if lab.released => Verdict::Ignore,
        Ordering::Less => Verdict::Ignore,
        Ordering::Equal if asked_for && known => Verdict::Ignore,
        Ordering::Equal if asked_for => Verdict::Record,
        _ => Verdict::Ahead,
    }
}

pub async fn observe(store: &Store, host: &str, report: &Report, policy: &Policy) -> Result<()> {
    with_deadline(async {
        // Most reports change nothing, and are judged without a lock.
        let lab = store.lab(&report.lab_id).await?;
        let lab = lab.filter(|lab| lab.lab_host_id == host && !lab.released);
        let Some(lab) = lab else { return store.note_orphan(host, report).await };
        if let Some(reason) = &report.blocked {
            block(store, &lab.lab_id, report.generation, Step::Teardown, reason).await?;
        }
        if judge(&lab, report) == Verdict::Ignore {
            return Ok(());
        }
        let environment = match lab.environment_id {
            None => observe_warm(store, report).await?,
            owner => owner,
        };
        let Some(environment) = environment else { return Ok(()) };
        let mut env = store.lock(environment).await?;
        if env.lab.lab_id == report.lab_id {
            match judge(&env.lab, report) {
                Verdict::Ignore => return Ok(()),
                Verdict::Record => record(&mut env, report, policy).await?,
                Verdict::Ahead => let_go(&mut env, report, policy).await?,
            }
        } else if let Some(mut old) = env.tx.lab(report.lab_id.as_str()).await? {
            match judge(&old, report) {
                Verdict::Ignore => return Ok(()),
                Verdict::Record => env.tx.write_seen(&mut old, report.phase, &report.facts).await?,
                Verdict::Ahead => orphan(&mut env.tx, &mut old, report).await?,
            }
        }
        // A stop may be waited on by a save, and a removal by a lab that needs the room.
        if matches!(report.phase, Phase::Stopped | Phase::Absent) {
            env.tx.notify(Notification::Host(host.into()));
        }
        commit(env, policy).await
    })
    .await
}

/// The host would not take this generation of a lab. A start fails at once. A stop or removal is sent
/// again until the host takes it.
pub async fn rejected(
    store: &Store,
    lab_id: LabId,
    generation: i64,
    detail: String,
    policy: &Policy,
) -> Result<()> {
    let lab = store.lab(&lab_id).await?.filter(|lab| lab.generation == generation);
    let Some(lab) = lab else { return Ok(()) };
    if lab.desired != DesiredState::Running {
        let reason = format!("the host's agent refuses it, and may need an upgrade: {detail}");
        return block(store, &lab_id, generation, Step::Teardown, &reason).await;
    }
    let failure = Some(Failure::new(ErrorCode::HostRejected, detail));
    observe(store, &lab.lab_host_id, &Report { failure, ..lab.as_report(Phase::Failed) }, policy)
        .await
}

/// For a lab in a pool. If it has just been claimed, returns whose it is and records nothing.
async fn observe_warm(store: &Store, report: &Report) -> Result<Option<Uuid>> {
    let mut tx = store.begin().await?;
    let mut lab = tx.lock_lab(&report.lab_id).await?;
    match judge(&lab, report) {
        _ if lab.environment_id.is_some() => return Ok(lab.environment_id),
        Verdict::Ignore => return Ok(None),
        Verdict::Record => {
            tx.write_seen(&mut lab, report.phase, &report.facts).await?;
            pools::note(&mut tx, &mut lab, report).await?;
        }
        Verdict::Ahead => {
            tx.want(&mut lab, DesiredState::Absent, false).await?;
            orphan(&mut tx, &mut lab, report).await?;
        }
    }
    if lab.desired == DesiredState::Absent {
        tx.notify(Notification::Host(lab.lab_host_id));
    }
    tx.commit().await.map(|()| None)
}

async fn orphan(tx: &mut Tx, lab: &mut LabRecord, report: &Report) -> Result<()> {
    tx.release(lab).await?;
    tx.note_orphan(&lab.lab_host_id, report).await
}

async fn record(env: &mut EnvironmentTx, report: &Report, policy: &Policy) -> Result<()> {
    let input = match (report.failure.clone(), report.phase) {
        (Some(failure), _) => {
            // A claim waits for no host, so it may take a lab that has just died.
            let unused =
                env.status != Status::Running || env.clock.last_active_at <= env.started_at;
            let untouched = env.lab.is_unconfirmed_claim() && unused;
            Input::Failed { failure, untouched }
        }
        (None, Phase::Running) if env.status != Status::Running => Input::Ready,
        (None, Phase::Running)
            if env.lab.facts.degraded.is_some() != report.facts.degraded.is_some() =>
        {
            Input::HealthChanged(report.facts.degraded.clone())
        }
        (None, _) => Input::Accepted,
    };
    env.tx.write_seen(&mut env.lab, report.phase, &report.facts).await?;
    apply(env, input, SYSTEM, policy).await
}

async fn let_go(env: &mut EnvironmentTx, report: &Report, policy: &Policy) -> Result<()> {
    let failure = match report.phase {
        Phase::Absent => Failure::new(ErrorCode::LabLost, "the host has removed this lab"),
        _ => Failure::new(
            ErrorCode::LabOrphaned,
            "the lab is ahead of this database; see GET /orphans",
        ),
    };
    apply(env, Input::Lost(failure), SYSTEM, policy).await?;
    orphan(&mut env.tx, &mut env.lab, report).await
}
