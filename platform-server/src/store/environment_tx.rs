//! One environment inside a transaction that holds its row. Every change of status goes through
//! here, so that state, generation, audit event and notification commit together.

use rand::distr::{Alphanumeric, SampleString};
use rootnode_proto::labhost::LabSpec;
use serde_json::{Value, json};
use sqlx::types::Json;
use uuid::Uuid;

use super::{Error, LabRecord, Notification, Origin, Result, Store, Tx, idle};
use crate::{
    config::IdleRules,
    domain::{DesiredState, Environment, Event, Failure, LabState, Status},
};

/// The actor of what follows from a host's report, and of a call that names none.
pub const SYSTEM: &str = "system";
/// 256 bits.
const TOKEN_LEN: usize = 43;

/// `rand::rng` is ChaCha12, seeded by the operating system.
pub(super) fn routing_token() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), TOKEN_LEN)
}

pub struct EnvironmentTx {
    pub tx: Tx,
    pub id: Uuid,
    pub student_id: String,
    pub status: Status,
    pub template: String,
    /// The current lab.
    pub lab: LabRecord,
    /// Written when it commits.
    events: Vec<Value>,
    /// The idle clock restarts when it commits.
    active: bool,
}

impl Store {
    pub async fn lock(&self, id: Uuid) -> Result<EnvironmentTx> {
        self.begin().await?.lock_environment(id).await
    }

    pub(super) async fn lock_live(&self, id: Uuid) -> Result<EnvironmentTx> {
        let env = self.lock(id).await?;
        match env.status {
            Status::Destroying | Status::Destroyed => Err(Error::Illegal(env.state())),
            _ => Ok(env),
        }
    }
}

impl Tx {
    /// Holds the student's slot until the transaction ends, and returns their live environment. The
    /// unique index is the guarantee, and this lock lets a loser name the winner.
    pub async fn lock_student(&mut self, student_id: &str) -> Result<Option<Uuid>> {
        sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended('student ' || $1, 0))")
            .bind(student_id)
            .execute(self.sql())
            .await?;
        let live = sqlx::query_scalar(
            "SELECT environment_id FROM environments WHERE student_id = $1 AND status <> 'destroyed'",
        );
        Ok(live.bind(student_id).fetch_optional(self.sql()).await?)
    }

    pub async fn lock_environment(mut self, id: Uuid) -> Result<EnvironmentTx> {
        let (student_id, status, template, lab_id): (_, _, _, String) = sqlx::query_as(
            "SELECT student_id, status, template, lab_id FROM environments WHERE environment_id = $1
             FOR NO KEY UPDATE",
        )
        .bind(id)
        .fetch_optional(self.sql())
        .await?
        .ok_or(Error::NotFound)?;
        let lab_id = lab_id.parse().map_err(|error| sqlx::Error::Decode(Box::new(error)))?;
        // A statement of its own, which sees what the lock's previous holder committed.
        let lab = self.lab(&lab_id).await?.ok_or(Error::NotFound)?;
        self.notify(Notification::Environment(id));
        Ok(EnvironmentTx::new(self, id, student_id, status, template, lab))
    }

    pub async fn insert_environment(
        mut self,
        id: Uuid,
        student_id: &str,
        template: &str,
        idle: IdleRules,
        lab: LabRecord,
    ) -> Result<EnvironmentTx> {
        // The lab's columns are filled in at the commit.
        sqlx::query(
            "INSERT INTO environments
               (environment_id, student_id, routing_token, template, lab_id, lab_host_id,
                idle_after, abandoned_after, max_lifetime,
                image_ref, cpu_limit, mem_limit_mb, pids_limit, storage_limit_mb)
             VALUES ($1, $2, $3, $4, $5, $6, make_interval(secs => $7), make_interval(secs => $8),
                     make_interval(secs => $9), '', 0, 0, 0, 0)",
        )
        .bind(id)
        .bind(student_id)
        .bind(routing_token())
        .bind(template)
        .bind(lab.lab_id.as_str())
        .bind(&lab.lab_host_id)
        .bind(idle.idle_after.as_secs_f64())
        .bind(idle.abandoned_after.map(|after| after.as_secs_f64()))
        .bind(idle.max_lifetime.map(|after| after.as_secs_f64()))
        .execute(self.sql())
        .await?;
        self.announce(&lab);
        let (student_id, status, template) =
            (student_id.into(), Status::Requested, template.into());
        Ok(EnvironmentTx::new(self, id, student_id, status, template, lab))
    }

    /// A plain claim reaches its host within a second, and costs the student nothing meanwhile.
    fn announce(&mut self, new: &LabRecord) {
        if new.to_lab().state != LabState::Running {
            self.notify(Notification::Host(new.lab_host_id.clone()));
        }
    }
}

impl EnvironmentTx {
    fn new(
        tx: Tx,
        id: Uuid,
        student_id: String,
        status: Status,
        template: String,
        lab: LabRecord,
    ) -> Self {
        Self { tx, id, student_id, status, template, lab, events: Vec::new(), active: false }
    }

    pub fn state(&self) -> Environment {
        Environment { status: self.status, lab: self.lab.to_lab() }
    }

    pub fn event(&mut self, event: &str, actor: &str, detail: Value) {
        self.events.push(json!({ "event_type": event, "actor": actor, "detail": detail }));
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// The event's detail gains the lab's id, and `from` and `to` when the status changes.
    pub fn record(&mut self, event: &Event, to: Status, actor: &str) {
        let (name, mut detail) = event.to_record();
        detail["lab_id"] = json!(self.lab.lab_id);
        if to != self.status {
            (detail["from"], detail["to"]) = (json!(self.status), json!(to));
            self.status = to;
        }
        self.event(name, actor, detail);
    }

    pub fn restart_idle_clock(&mut self) {
        self.active = true;
    }

    /// Gives the current lab a desired state, in a new generation.
    pub async fn want(&mut self, desired: DesiredState, saving: bool) -> Result<()> {
        self.tx.notify(Notification::Host(self.lab.lab_host_id.clone()));
        self.tx.want(&mut self.lab, desired, saving).await
    }

    pub fn point_at(&mut self, lab: LabRecord) {
        self.tx.announce(&lab);
        self.lab = lab;
    }

    /// Has whoever waits on the current lab's generation wait on `next` instead.
    pub async fn pass_request_to(&mut self, next: &LabRecord) -> Result<()> {
        let link = sqlx::query(
            "WITH old AS (UPDATE labs SET successor = $2, successor_generation = generation WHERE lab_id = $1
                          RETURNING request_id)
             UPDATE labs SET request_id = old.request_id FROM old WHERE lab_id = $2",
        );
        let link = link.bind(self.lab.lab_id.as_str()).bind(next.lab_id.as_str());
        Ok(link.execute(self.tx.sql()).await.map(drop)?)
    }

    pub async fn spec(&mut self) -> Result<LabSpec> {
        let query = sqlx::query_scalar("SELECT spec FROM labs WHERE lab_id = $1");
        let Json(spec) = query.bind(self.lab.lab_id.as_str()).fetch_one(self.tx.sql()).await?;
        Ok(spec)
    }

    /// Ends the current lab's generation in a failure.
    pub async fn fail(&mut self, Failure { code, detail }: &Failure) -> Result<()> {
        self.lab.saving = false;
        let update = sqlx::query(
            "UPDATE labs SET failed_generation = generation, saving = false, error_code = $2, error_reason = $3
             WHERE lab_id = $1",
        );
        let update = update.bind(self.lab.lab_id.as_str()).bind(code).bind(detail);
        Ok(update.execute(self.tx.sql()).await.map(drop)?)
    }

    /// The host has not answered since we last dialled it. Just after the platform's own outage, it
    /// has not been dialled.
    pub async fn host_is_silent(&mut self) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT problem IS NOT NULL AND NOT host_is_up(up_at) FROM host_status WHERE lab_host_id = $1",
        );
        Ok(query.bind(&self.lab.lab_host_id).fetch_optional(self.tx.sql()).await? == Some(true))
    }

    /// The student has done nothing since the lab started.
    pub async fn is_untouched(&mut self) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT status <> 'running' OR last_active_at <= started_at FROM environments WHERE environment_id = $1",
        );
        Ok(query.bind(self.id).fetch_one(self.tx.sql()).await?)
    }

    /// An earlier lab on another host that is down does not count. The student has left it, and it is
    /// dealt with when that host is back or written off.
    pub async fn labs_are_gone(&mut self) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT NOT EXISTS (SELECT FROM labs LEFT JOIN host_status USING (lab_host_id)
                                WHERE environment_id = $1 AND released_at IS NULL
                                  AND (lab_host_id = $2 OR host_is_up(up_at)))",
        );
        Ok(query.bind(self.id).bind(&self.lab.lab_host_id).fetch_one(self.tx.sql()).await?)
    }

    pub async fn release_labs_on(&mut self, host: &str) -> Result<()> {
        let update = sqlx::query(
            "UPDATE labs SET goal = 'absent', saving = false, released_at = now()
             WHERE environment_id = $1 AND lab_host_id = $2 AND released_at IS NULL",
        );
        Ok(update.bind(self.id).bind(host).execute(self.tx.sql()).await.map(drop)?)
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.active {
            idle::restart_clock(self.tx.sql(), self.id).await?;
        }
        self.write_row().await?;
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
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }
}
