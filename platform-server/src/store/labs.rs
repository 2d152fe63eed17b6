//! Rows of `labs`: making, claiming and reading one, giving it a desired state, and writing down what
//! was seen of it.

use rootnode_proto::{
    LabId,
    labhost::{LabSpec, Phase},
};
use sqlx::types::Json;
use uuid::Uuid;

use super::{Origin, Result, Store, Tx, one};
use crate::{
    domain::{DesiredState, Lab, LabState},
    hosts::report::Facts,
    placement::{Host, Room},
};

/// A statement that yields [`LabRecord`]s, with their columns between its two halves.
macro_rules! yielding_labs {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " lab_id, lab_host_id, environment_id, goal AS desired, generation, first_generation,
              reported_generation, settled_generation, ready_generation, saving, work_version,
              released_at IS NOT NULL AS released, spec->'keep' <> '[]' AS keeps,
              memory_mb, milli_cpus, 1::bigint AS labs,
              container_id, network_id, subnet::text, address, degraded, storage_enforcement ",
            $after
        )
    };
}

const BY_ID: &str = yielding_labs!("SELECT", "FROM labs WHERE lab_id = $1");

/// Its transaction keeps it equal to its row.
#[derive(Clone, sqlx::FromRow)]
pub struct LabRecord {
    #[sqlx(try_from = "String")]
    pub lab_id: LabId,
    pub lab_host_id: String,
    /// `None` in a warm pool.
    pub environment_id: Option<Uuid>,
    pub desired: DesiredState,
    pub generation: i64,
    first_generation: i64,
    pub reported_generation: i64,
    settled_generation: i64,
    ready_generation: i64,
    pub saving: bool,
    pub(super) work_version: Option<i64>,
    pub released: bool,
    keeps: bool,
    #[sqlx(flatten)]
    pub room: Room,
    #[sqlx(flatten)]
    pub facts: Facts,
}

impl LabRecord {
    pub fn to_lab(&self) -> Lab {
        let state = match self.desired {
            _ if self.released => LabState::Removed,
            DesiredState::Running if self.ready_generation == self.generation => LabState::Running,
            DesiredState::Running => LabState::Starting,
            DesiredState::Stopped if self.saving => LabState::Saving,
            DesiredState::Stopped if !self.is_settled() => LabState::Stopping,
            DesiredState::Stopped if self.facts.container_id.is_none() => LabState::Missing,
            DesiredState::Stopped => LabState::Stopped,
            DesiredState::Absent => LabState::Removing,
        };
        let used = self.environment_id.is_some() && self.ready_generation >= self.first_generation;
        Lab { state, used, keeps: self.keeps }
    }

    /// Its host has reached its current generation, or failed in it.
    pub fn is_settled(&self) -> bool {
        self.settled_generation == self.generation
    }

    /// It came from a pool, and its host has not answered for that yet.
    pub fn is_unconfirmed_claim(&self) -> bool {
        self.first_generation > 1 && self.generation == self.first_generation && !self.is_settled()
    }
}

pub struct NewLab<'a> {
    pub template: &'a str,
    pub spec: &'a LabSpec,
    /// `None` for a warm lab.
    pub environment: Option<Uuid>,
    /// The archive that it starts from.
    pub work_version: Option<i64>,
}

impl Store {
    pub async fn lab(&self, id: &LabId) -> Result<Option<LabRecord>> {
        one(sqlx::query_as(BY_ID).bind(id.as_str()).fetch_optional(&self.pool)).await
    }

    pub async fn release_warm_labs(&self, host: &str) -> Result<()> {
        let update = sqlx::query(
            "UPDATE labs SET goal = 'absent', released_at = now()
             WHERE lab_host_id = $1 AND released_at IS NULL AND environment_id IS NULL",
        );
        one(update.bind(host).execute(&self.pool)).await.map(drop)
    }

    pub async fn environments_with_labs_on(&self, host: &str) -> Result<Vec<Uuid>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT environment_id FROM labs WHERE lab_host_id = $1 AND released_at IS NULL",
        );
        one(query.bind(host).fetch_all(&self.pool)).await
    }
}

impl Tx {
    pub async fn lab(&mut self, id: &LabId) -> Result<Option<LabRecord>> {
        Ok(sqlx::query_as(BY_ID).bind(id.as_str()).fetch_optional(self.sql()).await?)
    }

    /// For a warm lab. A student's is guarded by its environment's lock.
    pub async fn lock_lab(&mut self, id: &LabId) -> Result<LabRecord> {
        let query =
            sqlx::query_as(yielding_labs!("SELECT", "FROM labs WHERE lab_id = $1 FOR UPDATE"));
        Ok(query.bind(id.as_str()).fetch_one(self.sql()).await?)
    }

    pub async fn lock_newest_warm_lab(&mut self, host: &str) -> Result<Option<LabRecord>> {
        let query = sqlx::query_as(yielding_labs!(
            "SELECT",
            "FROM labs WHERE environment_id IS NULL AND goal = 'running' AND lab_host_id = $1
             ORDER BY created_at DESC LIMIT 1 FOR UPDATE SKIP LOCKED"
        ));
        Ok(query.bind(host).fetch_optional(self.sql()).await?)
    }

    /// Those that wait for another lab to leave, oldest first.
    pub async fn lock_waiting_labs(&mut self, host: &str) -> Result<Vec<LabRecord>> {
        let query = sqlx::query_as(yielding_labs!(
            "SELECT",
            "FROM labs WHERE lab_host_id = $1 AND released_at IS NULL AND NOT admitted AND goal <> 'absent'
             ORDER BY created_at FOR UPDATE SKIP LOCKED"
        ));
        Ok(query.bind(host).fetch_all(self.sql()).await?)
    }

    pub async fn admit(&mut self, labs: &[LabRecord]) -> Result<()> {
        let ids: Vec<_> = labs.iter().map(|lab| lab.lab_id.as_str()).collect();
        let update = sqlx::query("UPDATE labs SET admitted = true WHERE lab_id = ANY($1)");
        Ok(update.bind(ids).execute(self.sql()).await.map(drop)?)
    }

    pub async fn insert_lab(&mut self, host: &Host, new: &NewLab<'_>) -> Result<LabRecord> {
        let insert = sqlx::query_as(yielding_labs!(
            "INSERT INTO labs (lab_id, lab_host_id, template, spec, environment_id, work_version, admitted,
                               given_at, created_at, request_id)
             VALUES ($1, $2, $3, $4, $5, $6, $7, CASE WHEN $5 IS NOT NULL THEN now() END, clock_timestamp(), $8)
             RETURNING",
            ""
        ));
        let insert = insert.bind(LabId::random().to_string()).bind(&host.lab_host_id);
        let insert = insert.bind(new.template).bind(Json(new.spec)).bind(new.environment);
        let insert = insert.bind(new.work_version).bind(host.admits(Room::of(new.spec)));
        Ok(insert.bind(Origin::request_id()).fetch_one(self.sql()).await?)
    }

    /// Raises the generation, so that the host can tell a restored database that the lab is used.
    pub async fn claim_warm_lab(&mut self, new: &NewLab<'_>) -> Result<Option<LabRecord>> {
        let claim = sqlx::query_as(yielding_labs!(
            "UPDATE labs SET environment_id = $1, given_at = now(), work_version = $4, request_id = $5,
               generation = generation + 1, first_generation = generation + 1,
               ready_generation = CASE WHEN $4 IS NULL THEN generation + 1 ELSE ready_generation END
             WHERE lab_id = (
               SELECT lab_id FROM labs l
               WHERE environment_id IS NULL AND goal = 'running' AND template = $2 AND spec = $3
                 AND ready_generation = generation AND degraded IS NULL
                 AND (SELECT enabled AND problem IS NULL AND host_is_up(up_at)
                             AND NOT pg_try_advisory_xact_lock_shared(compared_lock(lab_host_id))
                      FROM lab_hosts h JOIN host_status USING (lab_host_id)
                      WHERE h.lab_host_id = l.lab_host_id)
               ORDER BY created_at LIMIT 1 FOR UPDATE OF l SKIP LOCKED)
             RETURNING",
            ""
        ));
        let claim = claim.bind(new.environment).bind(new.template).bind(Json(new.spec));
        Ok(claim
            .bind(new.work_version)
            .bind(Origin::request_id())
            .fetch_optional(self.sql())
            .await?)
    }

    /// Gives a lab a desired state, in a new generation.
    pub async fn want(
        &mut self,
        lab: &mut LabRecord,
        desired: DesiredState,
        saving: bool,
    ) -> Result<()> {
        (lab.desired, lab.saving, lab.generation) = (desired, saving, lab.generation + 1);
        // What follows a save still serves the request that asked for it.
        sqlx::query(
            "UPDATE labs SET goal = $2, saving = $3, generation = $4,
               request_id = COALESCE($5, CASE WHEN saving THEN request_id END)
             WHERE lab_id = $1",
        )
        .bind(lab.lab_id.as_str())
        .bind(desired)
        .bind(saving)
        .bind(lab.generation)
        .bind(Origin::request_id())
        .execute(self.sql())
        .await?;
        Ok(())
    }

    /// Stops steering a lab, as if its host had confirmed its removal.
    pub async fn release(&mut self, lab: &mut LabRecord) -> Result<()> {
        self.write_seen(lab, Phase::Absent, &Facts::default()).await
    }

    pub async fn write_seen(
        &mut self,
        lab: &mut LabRecord,
        phase: Phase,
        facts: &Facts,
    ) -> Result<()> {
        // A host that is still at work may not have looked at the lab's objects yet.
        let facts = if phase == Phase::Converging { &lab.facts } else { facts };
        let update = sqlx::query_as(yielding_labs!(
            "UPDATE labs SET reported_generation = generation,
               settled_generation = CASE WHEN $2 THEN generation ELSE settled_generation END,
               ready_generation = CASE WHEN $3 THEN generation ELSE ready_generation END,
               released_at = CASE WHEN $4 THEN now() END,
               container_id = $5, network_id = COALESCE($6, CASE WHEN $7 IS NOT NULL THEN network_id END),
               subnet = $7::cidr, address = $8, degraded = $9,
               storage_enforcement = COALESCE($10, storage_enforcement)
             WHERE lab_id = $1 RETURNING",
            ""
        ));
        *lab = update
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
            .fetch_one(self.sql())
            .await?;
        Ok(())
    }
}
