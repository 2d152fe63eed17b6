//! One environment inside a transaction that holds its row. Every change of status goes through
//! here, so that state, generation, audit event and notification commit together.

use rootnode_proto::{LabId, labhost::LabSpec};
use serde_json::{Value, json};
use sqlx::{PgConnection, Postgres, Transaction, types::Json};
use uuid::Uuid;

use super::{Error, Result, Wake, wake};
use crate::{
    lifecycle::{Goal, Status, Step},
    placement::{self, Host},
    report::Facts,
};

/// The actor of what follows from a host's report, and of a call that names none.
pub const SYSTEM: &str = "system";

#[derive(Clone, sqlx::FromRow)]
pub(super) struct Lab {
    #[sqlx(try_from = "String")]
    pub lab_id: LabId,
    pub lab_host_id: String,
    pub environment_id: Option<Uuid>,
    pub goal: Goal,
    pub generation: i64,
    pub reported_generation: i64,
    pub settled_generation: i64,
    pub ready_generation: i64,
    pub released: bool,
    #[sqlx(flatten)]
    pub facts: Facts,
}

impl Lab {
    pub async fn read(connection: &mut PgConnection, id: &str) -> Result<Option<Self>> {
        let query = sqlx::query_as(
            "SELECT lab_id, lab_host_id, environment_id, goal, generation, reported_generation,
                    settled_generation, ready_generation, released_at IS NOT NULL AS released,
                    container_id, network_id, subnet::text, address, degraded, storage_enforcement
             FROM labs WHERE lab_id = $1",
        );
        Ok(query.bind(id).fetch_optional(connection).await?)
    }

    /// Places a new lab on a host, wanted running.
    pub async fn insert(
        connection: &mut PgConnection,
        environment: Uuid,
        spec: &LabSpec,
    ) -> Result<(LabId, String)> {
        let candidates: Vec<Host> =
            sqlx::query_as(super::hosts::HOSTS).fetch_all(&mut *connection).await?;
        let (id, host) = (LabId::random(), placement::choose(&candidates).map_err(Error::NoHost)?);
        sqlx::query(
            "INSERT INTO labs (lab_id, lab_host_id, environment_id, spec) VALUES ($1, $2, $3, $4)",
        )
        .bind(id.as_str())
        .bind(host)
        .bind(environment)
        .bind(Json(spec))
        .execute(connection)
        .await?;
        Ok((id, host.to_owned()))
    }
}

pub(super) struct Locked {
    pub tx: Transaction<'static, Postgres>,
    pub id: Uuid,
    pub status: Status,
    pub template: String,
    /// The current lab.
    pub lab: Lab,
    pub wakes: Vec<Wake>,
}

impl Locked {
    pub async fn open(mut tx: Transaction<'static, Postgres>, id: Uuid) -> Result<Self> {
        let (status, template, lab_id): (Status, String, String) = sqlx::query_as(
            "SELECT status, template, lab_id FROM environments WHERE environment_id = $1 FOR UPDATE",
        )
        .bind(id)
        .fetch_optional(&mut *tx)
        .await?
        .ok_or(Error::NotFound)?;
        // A statement of its own, which sees what the lock's previous holder committed.
        let lab = Lab::read(&mut tx, &lab_id).await?.ok_or(Error::NotFound)?;
        Ok(Self { tx, id, status, template, lab, wakes: vec![Wake::Environment(id)] })
    }

    pub async fn event(&mut self, event: &str, actor: &str, detail: Value) -> Result<()> {
        sqlx::query(
            "INSERT INTO environment_events (environment_id, event_type, actor, detail, created_at)
             VALUES ($1, $2, $3, $4, clock_timestamp())",
        )
        .bind(self.id)
        .bind(event)
        .bind(actor)
        .bind(detail)
        .execute(&mut *self.tx)
        .await?;
        Ok(())
    }

    /// Takes a step. `detail` is an object, and gains `from` and `to` when the status changes.
    pub async fn step(&mut self, step: Step, actor: &str, mut detail: Value) -> Result<()> {
        detail["lab_id"] = json!(self.lab.lab_id);
        if step.to != self.status {
            (detail["from"], detail["to"]) = (json!(self.status), json!(step.to));
            self.status = step.to;
        }
        tracing::info!(environment = %self.id, lab = %self.lab.lab_id, actor, "{}", step.event);
        self.event(step.event, actor, detail).await
    }

    /// Gives one of the environment's labs a new goal, in a new generation.
    pub async fn want(&mut self, lab: &mut Lab, goal: Goal) -> Result<()> {
        if lab.goal != goal {
            (lab.goal, lab.generation) = (goal, lab.generation + 1);
            sqlx::query("UPDATE labs SET goal = $2, generation = $3 WHERE lab_id = $1")
                .bind(lab.lab_id.as_str())
                .bind(goal)
                .bind(lab.generation)
                .execute(&mut *self.tx)
                .await?;
            self.wakes.push(Wake::Host(lab.lab_host_id.clone()));
        }
        Ok(())
    }

    pub async fn want_current(&mut self, goal: Goal) -> Result<()> {
        let mut lab = self.lab.clone();
        self.want(&mut lab, goal).await?;
        self.lab = lab;
        Ok(())
    }

    pub async fn replace_lab(&mut self, spec: &LabSpec) -> Result<()> {
        self.want_current(Goal::Absent).await?;
        let (id, host) = Lab::insert(&mut self.tx, self.id, spec).await?;
        self.lab = Lab::read(&mut self.tx, id.as_str()).await?.ok_or(Error::NotFound)?;
        self.wakes.push(Wake::Host(host));
        Ok(())
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.status == Status::Destroying {
            let query = sqlx::query_scalar(
                "SELECT NOT EXISTS (SELECT FROM labs WHERE environment_id = $1 AND released_at IS NULL)",
            );
            if query.bind(self.id).fetch_one(&mut *self.tx).await? {
                self.step(Step { event: "destroyed", to: Status::Destroyed }, SYSTEM, json!({}))
                    .await?;
            }
        }
        self.write_row().await?;
        wake::send(&mut self.tx, &self.wakes).await?;
        Ok(self.tx.commit().await?)
    }

    /// The one writer of the status and of the copy of the current lab.
    async fn write_row(&mut self) -> Result<()> {
        sqlx::query(
            "UPDATE environments e SET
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
               error_code = CASE WHEN $2 = 'error' THEN l.error_code END,
               error_reason = CASE WHEN $2 = 'error' THEN l.error_reason END,
               started_at = CASE WHEN $2 = 'running' AND e.status <> $2 THEN now() ELSE e.started_at END
             FROM labs l WHERE e.environment_id = $1 AND l.lab_id = $3",
        )
        .bind(self.id)
        .bind(self.status)
        .bind(self.lab.lab_id.as_str())
        .bind(self.lab.lab_id.container_name())
        .bind(self.lab.lab_id.network_name())
        .execute(&mut *self.tx)
        .await?;
        Ok(())
    }
}
