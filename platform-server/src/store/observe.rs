//! Records what a host reports. A report counts only for that host's own labs, and only while the
//! generation that it speaks of still stands.

use rootnode_proto::{LabId, code, labhost::Phase};
use serde_json::{Value, json};

use super::{
    Error, Result, Store, Wake, in_time,
    labs::{Lab, yielding_labs},
    locked::{Locked, SYSTEM},
    orphans, pools, wake,
};
use crate::{
    config::Policy,
    lifecycle::{Goal, Progress, Status, Step},
    report::{Facts, Failure, Report},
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

fn judge(lab: &Lab, report: &Report) -> Verdict {
    let asked_for = match report.phase {
        Phase::Running | Phase::Failed => lab.goal == Goal::Running,
        Phase::Stopped => lab.goal == Goal::Stopped,
        Phase::Absent => lab.goal == Goal::Absent,
        Phase::Converging | Phase::Unspecified => true,
    };
    let known = lab.reported_generation == lab.generation
        && match report.phase {
            Phase::Converging => true,
            Phase::Running | Phase::Stopped => {
                lab.settled_generation == lab.generation && lab.facts == report.facts
            }
            _ => false,
        };
    match report.generation.cmp(&lab.generation) {
        _ if lab.released => Verdict::Ignore,
        std::cmp::Ordering::Less => Verdict::Ignore,
        std::cmp::Ordering::Equal if asked_for && known => Verdict::Ignore,
        std::cmp::Ordering::Equal if asked_for => Verdict::Record,
        _ => Verdict::Ahead,
    }
}

impl Store {
    pub async fn observe(&self, host: &str, report: &Report, policy: &Policy) -> Result<()> {
        in_time(async {
            let mut connection = self.pool.acquire().await?;
            // Most reports change nothing, and are judged without a lock.
            let lab = Lab::read(&mut connection, report.lab_id.as_str()).await?;
            let lab = lab.filter(|lab| lab.lab_host_id == host && !lab.released);
            let Some(lab) = lab else { return orphans::note(&mut connection, host, report).await };
            drop(connection);
            if judge(&lab, report) == Verdict::Ignore {
                return Ok(());
            }
            let environment = match lab.environment_id {
                None => self.observe_warm(report).await?,
                owner => owner,
            };
            let Some(environment) = environment else { return Ok(()) };
            let mut locked = self.lock(environment).await?;
            if locked.lab.lab_id == report.lab_id {
                match judge(&locked.lab, report) {
                    Verdict::Ignore => return Ok(()),
                    Verdict::Record => locked.record(report, policy).await?,
                    Verdict::Ahead => locked.let_go(report).await?,
                }
            } else if let Some(old) = Lab::read(&mut locked.tx, report.lab_id.as_str()).await? {
                match judge(&old, report) {
                    Verdict::Ignore => return Ok(()),
                    Verdict::Record => {
                        old.write_seen(&mut locked.tx, report.phase, &report.facts).await?
                    }
                    Verdict::Ahead => release(&mut locked.tx, &old, report).await?,
                }
            }
            // A stop may be waited on by a save, and a removal by a lab that needs the room.
            if matches!(report.phase, Phase::Stopped | Phase::Absent) {
                locked.wakes.push(Wake::Host(host.into()));
            }
            locked.commit().await
        })
        .await
    }

    /// For a lab in a pool. If it has just been claimed, returns whose it is and records nothing.
    async fn observe_warm(&self, report: &Report) -> Result<Option<uuid::Uuid>> {
        let mut tx = self.pool.begin().await?;
        let lock =
            sqlx::query_as(yielding_labs!("SELECT", "FROM labs WHERE lab_id = $1 FOR UPDATE"));
        let mut lab: Lab = lock.bind(report.lab_id.as_str()).fetch_one(&mut *tx).await?;
        match judge(&lab, report) {
            _ if lab.environment_id.is_some() => return Ok(lab.environment_id),
            Verdict::Ignore => return Ok(None),
            Verdict::Record => {
                lab.write_seen(&mut tx, report.phase, &report.facts).await?;
                pools::note(&mut tx, &mut lab, report).await?;
            }
            Verdict::Ahead => {
                lab.want(&mut tx, Goal::Absent, false).await?;
                release(&mut tx, &lab, report).await?;
            }
        }
        if lab.goal == Goal::Absent {
            wake::send(&mut tx, &[Wake::Host(lab.lab_host_id)]).await?;
        }
        tx.commit().await?;
        Ok(None)
    }

    /// The host would not take this generation of a lab, so waiting for it to start is pointless.
    pub async fn rejected(
        &self,
        id: LabId,
        generation: i64,
        detail: String,
        policy: &Policy,
    ) -> Result<()> {
        let lab = in_time(async { Lab::read(&mut *self.pool.acquire().await?, id.as_str()).await })
            .await?;
        let Some(lab) = lab.filter(|lab| lab.goal == Goal::Running && lab.generation == generation)
        else {
            return Ok(());
        };
        let failure = Some(Failure { code: code::HOST_REJECTED.into(), detail });
        let report = Report {
            lab_id: id,
            generation,
            phase: Phase::Failed,
            failure,
            facts: lab.facts,
            room: lab.room,
        };
        self.observe(&lab.lab_host_id, &report, policy).await
    }
}

async fn release(connection: &mut sqlx::PgConnection, lab: &Lab, report: &Report) -> Result<()> {
    lab.write_seen(connection, Phase::Absent, &Facts::default()).await?;
    orphans::note(connection, &lab.lab_host_id, report).await
}

impl Locked {
    async fn record(&mut self, report: &Report, policy: &Policy) -> Result<()> {
        self.lab.write_seen(&mut self.tx, report.phase, &report.facts).await?;
        match (&report.failure, report.phase) {
            (Some(failure), _) if self.swap_dead_warm_lab(failure, policy).await? => {}
            (Some(failure), _) => {
                self.fail(failure).await?;
                // A lab that a student has used is kept, stopped, for `resume`.
                let keep = self.lab.was_used() && failure.code != code::LAB_LOST;
                self.want(if keep { Goal::Stopped } else { Goal::Absent }).await?;
            }
            (None, Phase::Running) if self.status == Status::Running => {
                match (&self.lab.facts.degraded, &report.facts.degraded) {
                    (None, Some(why)) => self.event("degraded", SYSTEM, json!({ "reason": why })),
                    (Some(_), None) => self.event("recovered", SYSTEM, json!({})),
                    _ => {}
                }
            }
            (None, Phase::Running) => self.follow(Progress::Ready, &Value::Null),
            (None, _) => self.follow(Progress::Accepted, &Value::Null),
        }
        Ok(())
    }

    /// A claim waits for no host, so it may take a lab that has just died. If the host's first word
    /// on the claim is a failure and the student has done nothing since, they get another.
    async fn swap_dead_warm_lab(&mut self, failure: &Failure, policy: &Policy) -> Result<bool> {
        let lab = &self.lab;
        let claim = lab.first_generation;
        // Not for kept work that will not go in, which would use up the pool lab by lab.
        let dead =
            [code::CONTAINER_EXITED, code::LAB_LOST, code::PORT_SILENT].contains(&&*failure.code);
        if !dead || claim == 1 || lab.generation != claim || lab.settled_generation >= claim {
            return Ok(false);
        }
        let untouched = sqlx::query_scalar(
            "SELECT status <> 'running' OR last_active_at <= started_at FROM environments WHERE environment_id = $1",
        );
        if !untouched.bind(self.id).fetch_one(&mut *self.tx).await? {
            return Ok(false);
        }
        match self.hand_over(policy).await {
            Err(Error::NoHost(_) | Error::FleetFull(_)) => return Ok(false),
            other => other?,
        }
        let to = if self.status == Status::Running { Status::Resetting } else { self.status };
        let detail = json!({ "code": failure.code, "reason": failure.detail });
        self.step(Step { event: "replaced", to }, SYSTEM, detail);
        self.start_if_warm();
        Ok(true)
    }

    async fn let_go(&mut self, report: &Report) -> Result<()> {
        let (code, detail) = match report.phase {
            Phase::Absent => (code::LAB_LOST, "the host has removed this lab"),
            _ => (code::LAB_ORPHANED, "the lab is ahead of this database; see GET /orphans"),
        };
        self.fail(&Failure { code: code.into(), detail: detail.into() }).await?;
        self.want(Goal::Absent).await?;
        release(&mut self.tx, &self.lab, report).await
    }
}
