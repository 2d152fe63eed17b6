//! One environment inside a transaction that holds its row. Every change of status goes through
//! here, so that state, generation, audit event and notification commit together.

use chrono::{DateTime, Utc};
use rootnode_api::{EventDetail, EventType, Status};
use rootnode_platform::{Notification, secret};
use rootnode_proto::labhost::LabSpec;
use sqlx::types::Json;
use uuid::Uuid;

use super::{
    clocks::clock,
    events::{self, NewEvent},
    handle::Store,
    labs::LabRecord,
    origin::Origin,
    tx::Tx,
};
use crate::{
    domain::{
        DesiredState, Environment, Event, Failure, LabState,
        expiry::{Clock, IdleRules},
    },
    error::{Error, Result},
};

/// Its fields are written when it commits.
pub struct EnvironmentTx {
    pub tx: Tx,
    pub id: Uuid,
    pub student_id: String,
    pub status: Status,
    pub template: String,
    pub cohort: Option<String>,
    /// The current lab.
    pub lab: LabRecord,
    pub clock: Clock,
    pub started_at: Option<DateTime<Utc>>,
    /// By the database's clock, when the row was locked.
    pub now: DateTime<Utc>,
    events: Vec<NewEvent>,
}

impl Store {
    pub async fn lock(&self, id: Uuid) -> Result<EnvironmentTx> {
        self.begin().await?.lock_environment(id).await
    }
}

impl Tx {
    /// Holds the student's slot until the transaction ends, and returns their live environment. The
    /// unique index is the guarantee, and this lock lets a loser name the winner.
    pub async fn lock_student(&mut self, student_id: &str) -> Result<Option<Uuid>> {
        self.lock_name(&format!("student {student_id}")).await?;
        let live = sqlx::query_scalar!(
            "SELECT environment_id FROM environments WHERE student_id = $1 AND status <> 'destroyed'",
            student_id
        );
        Ok(live.fetch_optional(self.sql()).await?)
    }

    pub async fn lock_environment(mut self, id: Uuid) -> Result<EnvironmentTx> {
        let lock = sqlx::query!(
            r#"SELECT student_id, status AS "status: Status", template, cohort, lab_id, started_at, idle_after,
                      abandoned_after, max_lifetime, created_at, last_active_at, outage, idle_warned,
                      extended_until, spared_until, clock_timestamp() AS "now!"
               FROM environments WHERE environment_id = $1 FOR NO KEY UPDATE"#,
            id
        );
        let row = lock.fetch_optional(self.sql()).await?.ok_or(Error::NotFound)?;
        // Statements of their own, which see what the lock's previous holder committed.
        let lab = self.lab(&row.lab_id).await?.ok_or(Error::NotFound)?;
        let mut cohort_end = None;
        if let Some(cohort) = &row.cohort {
            let query = sqlx::query_scalar!("SELECT ends_at FROM cohorts WHERE name = $1", cohort);
            cohort_end = query.fetch_one(self.sql()).await?;
        }
        self.notify(Notification::Environment(id));
        Ok(EnvironmentTx {
            tx: self,
            id,
            clock: clock!(row, cohort_end),
            student_id: row.student_id,
            status: row.status,
            template: row.template,
            cohort: row.cohort,
            lab,
            started_at: row.started_at,
            now: row.now,
            events: Vec::new(),
        })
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
        let insert = sqlx::query!(
            r#"INSERT INTO environments
                 (environment_id, student_id, routing_token, template, lab_id, lab_host_id,
                  idle_after, abandoned_after, max_lifetime,
                  image_ref, cpu_limit, mem_limit_mb, pids_limit, storage_limit_mb)
               VALUES ($1, $2, $3, $4, $5, $6, make_interval(secs => $7), make_interval(secs => $8),
                       make_interval(secs => $9), '', 0, 0, 0, 0)
               RETURNING created_at, clock_timestamp() AS "now!""#,
            id,
            student_id,
            secret::random(),
            template,
            lab.lab_id.as_str(),
            lab.lab_host_id,
            idle.idle_after.as_secs_f64(),
            idle.abandoned_after.map(|after| after.as_secs_f64()),
            idle.max_lifetime.map(|after| after.as_secs_f64())
        );
        let row = insert.fetch_one(self.sql()).await?;
        self.announce(&lab);
        Ok(EnvironmentTx {
            tx: self,
            id,
            student_id: student_id.into(),
            status: Status::Requested,
            template: template.into(),
            cohort: None,
            lab,
            clock: Clock::new(idle, row.created_at),
            started_at: None,
            now: row.now,
            events: Vec::new(),
        })
    }

    /// A plain claim reaches its host within a second, and costs the student nothing meanwhile.
    fn announce(&mut self, new: &LabRecord) {
        if new.to_lab().state != LabState::Running {
            self.notify(Notification::Host(new.lab_host_id.clone()));
        }
    }
}

impl EnvironmentTx {
    pub fn state(&self) -> Environment {
        Environment { status: self.status, lab: self.lab.to_lab() }
    }

    pub fn destroy_at(&self) -> Option<DateTime<Utc>> {
        self.clock.destroy_at(self.status)
    }

    pub fn event(&mut self, event_type: EventType, actor: &str, detail: EventDetail) {
        self.events.push(NewEvent {
            environment_id: self.id,
            event_type,
            actor: actor.into(),
            detail,
        });
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// The event's detail gains the lab's id, and `from` and `to` when the status changes.
    pub fn record(&mut self, event: Event, to: Status, actor: &str) {
        let (event_type, mut detail) = event.into_record();
        detail.lab_id = Some(self.lab.lab_id.to_string());
        if to != self.status {
            (detail.from, detail.to) = (Some(self.status), Some(to));
            self.status = to;
            self.started_at = if to == Status::Running { Some(self.now) } else { self.started_at };
        }
        self.event(event_type, actor, detail);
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
        let link = sqlx::query!(
            "WITH old AS (UPDATE labs SET successor = $2, successor_generation = generation WHERE lab_id = $1
                          RETURNING request_id)
             UPDATE labs SET request_id = old.request_id FROM old WHERE lab_id = $2",
            self.lab.lab_id.as_str(),
            next.lab_id.as_str()
        );
        Ok(link.execute(self.tx.sql()).await.map(drop)?)
    }

    pub async fn spec(&mut self) -> Result<LabSpec> {
        let query = sqlx::query_scalar!(
            r#"SELECT spec AS "spec: Json<LabSpec>" FROM labs WHERE lab_id = $1"#,
            self.lab.lab_id.as_str()
        );
        Ok(query.fetch_one(self.tx.sql()).await?.0)
    }

    /// Ends the current lab's generation in a failure, and with it any save.
    pub async fn fail(&mut self, Failure { code, detail }: &Failure) -> Result<()> {
        (self.lab.saving, self.lab.blocked) = (false, None);
        let update = sqlx::query!(
            "UPDATE labs SET failed_generation = generation, saving = false, error_code = $2, error_reason = $3,
               blocked_since = NULL, blocked_reason = NULL
             WHERE lab_id = $1",
            self.lab.lab_id.as_str(),
            code.to_string(),
            detail
        );
        Ok(update.execute(self.tx.sql()).await.map(drop)?)
    }

    /// The host has not answered since we last dialled it. Just after the platform's own outage, it
    /// has not been dialled.
    pub async fn host_is_silent(&mut self) -> Result<bool> {
        let query = sqlx::query!(
            "SELECT FROM host_status WHERE lab_host_id = $1 AND problem IS NOT NULL AND NOT host_is_up(up_at)",
            self.lab.lab_host_id
        );
        Ok(query.fetch_optional(self.tx.sql()).await?.is_some())
    }

    /// An earlier lab on another host that is down does not count. The student has left it, and it is
    /// dealt with when that host is back or written off.
    pub async fn labs_are_gone(&mut self) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT NOT EXISTS (SELECT FROM labs LEFT JOIN host_status USING (lab_host_id)
                                  WHERE environment_id = $1 AND released_at IS NULL
                                    AND (lab_host_id = $2 OR host_is_up(up_at))) AS "gone!""#,
            self.id,
            self.lab.lab_host_id
        );
        Ok(query.fetch_one(self.tx.sql()).await?)
    }

    pub async fn release_labs_on(&mut self, host: &str) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE labs SET goal = 'absent', saving = false, released_at = now(), blocked_since = NULL
             WHERE environment_id = $1 AND lab_host_id = $2 AND released_at IS NULL",
            self.id,
            host
        );
        Ok(update.execute(self.tx.sql()).await.map(drop)?)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.write_row().await?;
        self.tx.commit().await?;
        for NewEvent { event_type, actor, .. } in &self.events {
            // A lab or its host can cause these two at will.
            if matches!(event_type, EventType::Degraded | EventType::Recovered) {
                tracing::debug!(environment = %self.id, lab = %self.lab.lab_id, actor, "{event_type}");
                continue;
            }
            tracing::info!(environment = %self.id, lab = %self.lab.lab_id, actor, "{event_type}");
        }
        Ok(())
    }

    /// The one writer of the status and of the copy of the current lab.
    async fn write_row(&mut self) -> Result<()> {
        let update = sqlx::query!(
            "WITH events AS (
               INSERT INTO environment_events (environment_id, event_type, actor, detail, created_at,
                                               key_name, request_id)
               SELECT $1, event_type, actor, detail, clock_timestamp(), $7, $8
               FROM jsonb_to_recordset($6) AS e (event_type text, actor text, detail jsonb))
             UPDATE environments e SET
               status = $2::environment_status, lab_id = l.lab_id, lab_host_id = l.lab_host_id,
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
               (blocked_since, blocked_reason) =
                 (SELECT b.blocked_since, b.blocked_reason FROM labs b
                  WHERE b.environment_id = $1 AND b.blocked_since IS NOT NULL ORDER BY 1 LIMIT 1),
               cohort = $9, started_at = $10, last_active_at = $11, outage = make_interval(secs => $12),
               idle_warned = $13, extended_until = $14, spared_until = $15, destroy_at = $16
             FROM labs l WHERE e.environment_id = $1 AND l.lab_id = $3",
            self.id,
            self.status as Status,
            self.lab.lab_id.as_str(),
            self.lab.lab_id.container_name(),
            self.lab.lab_id.network_name(),
            events::stored(&self.events),
            Origin::key_name(),
            Origin::request_id(),
            self.cohort,
            self.started_at,
            self.clock.last_active_at,
            self.clock.outage.as_secs_f64(),
            self.clock.warned,
            self.clock.extended_until,
            self.clock.spared_until,
            self.destroy_at()
        );
        Ok(update.execute(self.tx.sql()).await.map(drop)?)
    }
}
