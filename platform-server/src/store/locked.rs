//! One environment inside a transaction that holds its row. Every change of status goes through
//! here, so that state, generation, audit event and notification commit together.

use rootnode_proto::labhost::LabSpec;
use serde_json::{Value, json};
use sqlx::{Postgres, Transaction, types::Json};
use uuid::Uuid;

use super::{Error, Origin, Result, Store, Wake, idle, labs::Lab, supply::Order, wake};
use crate::{
    config::Policy,
    lifecycle::{self, Goal, Progress, Status, Step},
    report::Failure,
};

/// The actor of what follows from a host's report, and of a call that names none.
pub const SYSTEM: &str = "system";

pub(super) type Tx = Transaction<'static, Postgres>;

pub(super) struct Locked {
    pub tx: Tx,
    pub id: Uuid,
    pub student_id: String,
    pub status: Status,
    pub template: String,
    /// The current lab.
    pub lab: Lab,
    pub wakes: Vec<Wake>,
    /// Written when it commits.
    pub events: Vec<Value>,
    /// The idle clock restarts when it commits.
    pub active: bool,
}

impl Store {
    pub(super) async fn lock(&self, id: Uuid) -> Result<Locked> {
        Locked::open(self.pool.begin().await?, id).await
    }

    pub(super) async fn lock_live(&self, id: Uuid) -> Result<Locked> {
        let locked = self.lock(id).await?;
        match locked.status {
            Status::Destroying | Status::Destroyed => Err(Error::Illegal(locked.status)),
            _ => Ok(locked),
        }
    }
}

impl Locked {
    /// For a transaction that has locked the row, or inserted it.
    pub fn new(
        tx: Tx,
        id: Uuid,
        student_id: String,
        status: Status,
        template: String,
        lab: Lab,
        wakes: Vec<Wake>,
    ) -> Self {
        Self { tx, id, student_id, status, template, lab, wakes, events: Vec::new(), active: false }
    }

    pub async fn open(mut tx: Tx, id: Uuid) -> Result<Self> {
        let (student_id, status, template, lab_id): (_, _, _, String) = sqlx::query_as(
            "SELECT student_id, status, template, lab_id FROM environments WHERE environment_id = $1
             FOR NO KEY UPDATE",
        )
        .bind(id)
        .fetch_optional(&mut *tx)
        .await?
        .ok_or(Error::NotFound)?;
        // A statement of its own, which sees what the lock's previous holder committed.
        let lab = Lab::read(&mut tx, &lab_id).await?.ok_or(Error::NotFound)?;
        Ok(Self::new(tx, id, student_id, status, template, lab, vec![Wake::Environment(id)]))
    }

    pub fn event(&mut self, event: &str, actor: &str, detail: Value) {
        self.events.push(json!({ "event_type": event, "actor": actor, "detail": detail }));
    }

    /// Takes a step. `detail` is an object, and gains `from` and `to` when the status changes.
    pub fn step(&mut self, step: Step, actor: &str, mut detail: Value) {
        detail["lab_id"] = json!(self.lab.lab_id);
        if step.to != self.status {
            (detail["from"], detail["to"]) = (json!(self.status), json!(step.to));
            self.status = step.to;
            self.active |= step.to == Status::Running;
        }
        self.event(step.event, actor, detail);
    }

    pub fn follow(&mut self, progress: Progress, detail: &Value) {
        for step in lifecycle::follow(self.status, progress) {
            self.step(
                step,
                SYSTEM,
                if step.to == Status::Error { detail.clone() } else { json!({}) },
            );
        }
    }

    /// A warm lab is ready already, and writes the events that a cold one writes later.
    pub fn start_if_warm(&mut self) {
        if self.lab.was_used() && self.lab.ready_generation == self.lab.generation {
            self.follow(Progress::Ready, &Value::Null);
        }
    }

    /// Gives the current lab a new goal.
    pub async fn want(&mut self, goal: Goal) -> Result<()> {
        if self.lab.goal != goal {
            self.lab.want(&mut self.tx, goal, false).await?;
            self.wakes.push(Wake::Host(self.lab.lab_host_id.clone()));
        }
        Ok(())
    }

    /// Has the current lab stopped and saved, if it holds work to keep. False if it does not.
    pub async fn save_first(&mut self) -> Result<bool> {
        let worth_it = self.lab.has_work();
        if worth_it {
            self.lab.want(&mut self.tx, Goal::Stopped, true).await?;
            self.wakes.push(Wake::Host(self.lab.lab_host_id.clone()));
        }
        Ok(worth_it)
    }

    /// Has the current lab removed, once its work is saved unless that is to be discarded.
    pub async fn remove_lab(&mut self, discard_work: bool) -> Result<()> {
        if discard_work || !self.save_first().await? {
            self.want(Goal::Absent).await?;
        }
        Ok(())
    }

    /// Points the environment at another lab and has the old one removed. The new one is of the
    /// template as it is now, or like the old one if the template is gone. A refusal changes nothing.
    pub async fn replace_lab(&mut self, policy: &Policy) -> Result<()> {
        let template = policy.templates.get(&self.template);
        let spec = match template {
            Some(template) => template.spec.clone(),
            None => self.spec().await?,
        };
        let order = Order {
            environment: self.id,
            student_id: &self.student_id,
            template: &self.template,
            spec: &spec,
            opened_late: template.is_some_and(|template| template.keep_opened_late),
            replaces: Some(&self.lab),
        };
        let next = order.fill(&mut self.tx, &mut self.wakes).await?;
        self.want(Goal::Absent).await?;
        self.lab = next;
        Ok(())
    }

    /// [`Self::replace_lab`] for a request that is already waiting on the current lab.
    pub async fn hand_over(&mut self, policy: &Policy) -> Result<()> {
        let (old, generation) = (self.lab.lab_id.clone(), self.lab.generation);
        self.replace_lab(policy).await?;
        let link = sqlx::query(
            "WITH old AS (UPDATE labs SET successor = $2, successor_generation = $3 WHERE lab_id = $1
                          RETURNING request_id)
             UPDATE labs SET request_id = old.request_id FROM old WHERE lab_id = $2",
        );
        let link = link.bind(old.as_str()).bind(self.lab.lab_id.as_str()).bind(generation);
        link.execute(&mut *self.tx).await?;
        Ok(())
    }

    async fn spec(&mut self) -> Result<LabSpec> {
        let query = sqlx::query_scalar("SELECT spec FROM labs WHERE lab_id = $1");
        let Json(spec) = query.bind(self.lab.lab_id.as_str()).fetch_one(&mut *self.tx).await?;
        Ok(spec)
    }

    /// Ends the current lab's generation in a failure.
    pub async fn fail(&mut self, Failure { code, detail }: &Failure) -> Result<()> {
        sqlx::query(
            "UPDATE labs SET failed_generation = generation, saving = false, error_code = $2, error_reason = $3
             WHERE lab_id = $1",
        )
        .bind(self.lab.lab_id.as_str())
        .bind(code)
        .bind(detail)
        .execute(&mut *self.tx)
        .await?;
        self.follow(Progress::Failed, &json!({ "code": code, "reason": detail }));
        Ok(())
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.status == Status::Destroying {
            let query = sqlx::query_scalar(
                "SELECT NOT EXISTS (SELECT FROM labs WHERE environment_id = $1 AND released_at IS NULL)",
            );
            if query.bind(self.id).fetch_one(&mut *self.tx).await? {
                self.step(Step { event: "destroyed", to: Status::Destroyed }, SYSTEM, json!({}));
            }
        }
        if self.active {
            idle::restart_clock(&mut self.tx, self.id).await?;
        }
        self.write_row().await?;
        wake::send(&mut self.tx, &self.wakes).await?;
        self.tx.commit().await?;
        for event in &self.events {
            let [event, actor] =
                ["event_type", "actor"].map(|key| event[key].as_str().unwrap_or_default());
            // A lab or its host can cause these two at will.
            if matches!(event, "degraded" | "recovered") {
                tracing::debug!(environment = %self.id, lab = %self.lab.lab_id, actor, "{event}");
                continue;
            }
            tracing::info!(environment = %self.id, lab = %self.lab.lab_id, actor, "{event}");
        }
        Ok(())
    }

    /// The one writer of the status and of the copy of the current lab.
    async fn write_row(&mut self) -> Result<()> {
        sqlx::query(
            "WITH events AS (
               INSERT INTO environment_events (environment_id, event_type, actor, detail, created_at,
                                               key_name, request_id)
               SELECT $1, event_type, actor, detail, clock_timestamp(), $8, $9
               FROM jsonb_to_recordset($6) AS e (event_type text, actor text, detail jsonb))
             UPDATE environments e SET
               status = $2, lab_id = l.lab_id, lab_host_id = l.lab_host_id,
               container_id = l.container_id, network_id = l.network_id,
               container_name = CASE WHEN l.container_id IS NOT NULL THEN $4 END,
               network_name = CASE WHEN l.network_id IS NOT NULL THEN $5 END,
               network_subnet = l.subnet, internal_ip = l.address,
               image_ref = l.spec->>'image',
               cpu_limit = trim_scale((l.spec->'milli_cpus')::numeric / 1000),
               mem_limit_mb = (l.spec->'memory_mb')::int, pids_limit = (l.spec->'pids')::int,
               storage_limit_mb = (l.spec->'storage_mb')::int, internal_port = (l.spec->'port')::int,
               storage_enforcement = l.storage_enforcement,
               health = CASE WHEN $2 <> 'running' THEN NULL
                             WHEN l.degraded IS NULL THEN 'healthy' ELSE 'degraded' END,
               health_detail = CASE WHEN $2 = 'running' THEN l.degraded END,
               error_code = CASE WHEN $2 = 'error' OR l.failed_generation = l.generation THEN l.error_code END,
               error_reason = CASE WHEN $2 = 'error' OR l.failed_generation = l.generation THEN l.error_reason END,
               started_at = CASE WHEN $2 = 'running' AND $7 THEN e.last_active_at ELSE e.started_at END
             FROM labs l WHERE e.environment_id = $1 AND l.lab_id = $3",
        )
        .bind(self.id)
        .bind(self.status)
        .bind(self.lab.lab_id.as_str())
        .bind(self.lab.lab_id.container_name())
        .bind(self.lab.lab_id.network_name())
        .bind(Json(&self.events))
        .bind(self.active)
        .bind(Origin::key_name())
        .bind(Origin::request_id())
        .execute(&mut *self.tx)
        .await?;
        Ok(())
    }
}
