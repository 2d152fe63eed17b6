//! Records what a host reports. A report counts only for that host's own labs, and only while the
//! generation that it speaks of still stands.

use rootnode_proto::{LabId, code, labhost::Phase};
use serde_json::json;

use super::{
    Result, Store, idle, in_time,
    locked::{Lab, Locked, SYSTEM},
    orphans,
};
use crate::{
    lifecycle::{self, Goal, Progress, Status},
    report::{Facts, Failure, Report},
};

#[derive(Debug, PartialEq)]
enum Verdict {
    /// Stale, or known already.
    Ignore,
    Record,
    /// The host holds a state that this database never asked for.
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
        std::cmp::Ordering::Less => Verdict::Ignore,
        std::cmp::Ordering::Equal if asked_for && known => Verdict::Ignore,
        std::cmp::Ordering::Equal if asked_for => Verdict::Record,
        _ => Verdict::Ahead,
    }
}

impl Store {
    pub async fn observe(&self, host: &str, report: &Report) -> Result<()> {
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
            let Some((mut locked, mut lab)) = self.lock_lab(&lab).await? else { return Ok(()) };
            match judge(&lab, report) {
                Verdict::Ignore => return Ok(()),
                Verdict::Record => locked.record(&mut lab, report).await?,
                Verdict::Ahead => locked.let_go(&mut lab, report).await?,
            }
            locked.commit().await
        })
        .await
    }

    /// The host would not take this generation of a lab, so waiting for it to start is pointless.
    pub async fn rejected(&self, id: &LabId, generation: u64, detail: String) -> Result<()> {
        in_time(async {
            let lab = Lab::read(&mut *self.pool.acquire().await?, id.as_str()).await?;
            let Some(lab) = lab else { return Ok(()) };
            let Some((mut locked, mut lab)) = self.lock_lab(&lab).await? else { return Ok(()) };
            if lab.goal == Goal::Running && lab.generation.unsigned_abs() == generation {
                locked
                    .fail(&mut lab, &Failure { code: code::HOST_REJECTED.into(), detail })
                    .await?;
            }
            locked.commit().await
        })
        .await
    }

    /// Locks the lab's environment, and reads the lab again under that lock.
    async fn lock_lab(&self, lab: &Lab) -> Result<Option<(Locked, Lab)>> {
        let Some(environment) = lab.environment_id else { return Ok(None) };
        let mut locked = Locked::open(self.pool.begin().await?, environment).await?;
        let lab = Lab::read(&mut locked.tx, lab.lab_id.as_str()).await?;
        Ok(lab.filter(|lab| !lab.released).map(|lab| (locked, lab)))
    }
}

impl Locked {
    async fn record(&mut self, lab: &mut Lab, report: &Report) -> Result<()> {
        // A host that is still at work may not have looked at the lab's objects yet.
        let facts = if report.phase == Phase::Converging { &lab.facts } else { &report.facts };
        self.write_lab(lab, report.phase, facts).await?;
        match (&report.failure, report.phase) {
            (Some(failure), _) => self.fail(lab, failure).await,
            (None, Phase::Running) => {
                let was_running = self.status == Status::Running;
                self.follow(lab, Progress::Ready, json!({})).await?;
                if !was_running {
                    return idle::restart_clock(&mut self.tx, self.id).await;
                }
                match (&lab.facts.degraded, &report.facts.degraded) {
                    (None, Some(why)) => {
                        self.event("degraded", SYSTEM, json!({ "reason": why })).await
                    }
                    (Some(_), None) => self.event("recovered", SYSTEM, json!({})).await,
                    _ => Ok(()),
                }
            }
            (None, _) => self.follow(lab, Progress::Accepted, json!({})).await,
        }
    }

    async fn write_lab(&mut self, lab: &Lab, phase: Phase, facts: &Facts) -> Result<()> {
        sqlx::query(
            "UPDATE labs SET reported_generation = generation,
               settled_generation = CASE WHEN $2 THEN generation ELSE settled_generation END,
               ready_generation = CASE WHEN $3 THEN generation ELSE ready_generation END,
               released_at = CASE WHEN $4 THEN now() END,
               container_id = $5, network_id = COALESCE($6, CASE WHEN $7 IS NOT NULL THEN network_id END),
               subnet = $7::cidr, address = $8, degraded = $9,
               storage_enforcement = COALESCE($10, storage_enforcement)
             WHERE lab_id = $1",
        )
        .bind(lab.lab_id.as_str())
        .bind(phase != Phase::Converging)
        .bind(phase == Phase::Running)
        .bind(phase == Phase::Absent)
        .bind(&facts.container_id)
        .bind(&facts.network_id)
        .bind(&facts.subnet)
        .bind(&facts.address)
        .bind(&facts.degraded)
        .bind(&facts.storage_enforcement)
        .execute(&mut *self.tx)
        .await?;
        Ok(())
    }

    async fn follow(
        &mut self,
        lab: &Lab,
        progress: Progress,
        detail: serde_json::Value,
    ) -> Result<()> {
        if lab.lab_id == self.lab.lab_id {
            for step in lifecycle::follow(self.status, progress) {
                let detail = if step.to == Status::Error { detail.clone() } else { json!({}) };
                self.step(step, SYSTEM, detail).await?;
            }
        }
        Ok(())
    }

    /// A lab that a student has used is kept, stopped, for `resume`. Any other is removed.
    async fn fail(&mut self, lab: &mut Lab, Failure { code, detail }: &Failure) -> Result<()> {
        sqlx::query(
            "UPDATE labs SET failed_generation = generation, error_code = $2, error_reason = $3
             WHERE lab_id = $1",
        )
        .bind(lab.lab_id.as_str())
        .bind(code)
        .bind(detail)
        .execute(&mut *self.tx)
        .await?;
        let gone = [code::LAB_LOST, code::LAB_ORPHANED].contains(&code.as_str());
        let keep = lab.ready_generation > 0 && !gone;
        self.want(lab, if keep { Goal::Stopped } else { Goal::Absent }).await?;
        self.follow(lab, Progress::Failed, json!({ "code": code, "reason": detail })).await
    }

    /// The database was restored from before the lab's last change. It stops steering the lab,
    /// which stays as it is, as an orphan.
    async fn let_go(&mut self, lab: &mut Lab, report: &Report) -> Result<()> {
        let (code, detail) = match report.phase {
            Phase::Absent => (code::LAB_LOST, "the host has removed this lab"),
            _ => (code::LAB_ORPHANED, "the lab is ahead of this database; see GET /orphans"),
        };
        self.fail(lab, &Failure { code: code.into(), detail: detail.into() }).await?;
        self.write_lab(lab, Phase::Absent, &Facts::default()).await?;
        orphans::note(&mut self.tx, &lab.lab_host_id, report).await
    }
}
