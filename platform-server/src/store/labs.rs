//! Rows of `labs`: making, claiming and reading one, giving it a desired state, and writing down what
//! was seen of it.

use rootnode_api::Resources;
use rootnode_proto::{
    LabId,
    labhost::{LabSpec, Phase},
};
use sqlx::{PgExecutor, types::Json};
use uuid::Uuid;

use super::{
    handle::{Store, one},
    origin::Origin,
    tx::Tx,
};
use crate::{
    domain::{DesiredState, Lab, LabState},
    error::Result,
    hosts::report::{Facts, Report},
};

/// A statement that yields [`LabRecord`]s, with their columns between its two halves.
macro_rules! yielding_labs {
    ($before:literal, $after:literal, $($argument:tt)*) => {
        sqlx::query!(
            $before
                + r#" lab_id, lab_host_id, environment_id, goal AS "desired: DesiredState", generation,
                      first_generation, reported_generation, settled_generation, ready_generation, admitted,
                      saving, work_version, released_at IS NOT NULL AS "released!",
                      spec->'keep' <> '[]' AS "keeps!", blocked_reason, memory_mb, milli_cpus,
                      container_id, network_id, subnet::text, address, degraded, storage_enforcement "#
                + $after,
            $($argument)*
        )
        .try_map(|row| {
            Ok(LabRecord {
                lab_id: lab_id(row.lab_id)?,
                lab_host_id: row.lab_host_id,
                environment_id: row.environment_id,
                desired: row.desired,
                generation: row.generation,
                first_generation: row.first_generation,
                reported_generation: row.reported_generation,
                settled_generation: row.settled_generation,
                ready_generation: row.ready_generation,
                admitted: row.admitted,
                saving: row.saving,
                work_version: row.work_version,
                released: row.released,
                keeps: row.keeps,
                blocked: row.blocked_reason,
                resources: Resources { memory_mb: row.memory_mb, milli_cpus: row.milli_cpus, labs: 1 },
                facts: Facts {
                    container_id: row.container_id,
                    network_id: row.network_id,
                    subnet: row.subnet,
                    address: row.address,
                    degraded: row.degraded,
                    storage_enforcement: row.storage_enforcement,
                },
            })
        })
    };
}

pub fn lab_id(stored: String) -> sqlx::Result<LabId> {
    stored.try_into().map_err(|error| sqlx::Error::Decode(Box::new(error)))
}

/// Its transaction keeps it equal to its row.
#[derive(Clone)]
pub struct LabRecord {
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
    /// False while it waits for another lab to leave.
    pub admitted: bool,
    pub saving: bool,
    pub(super) work_version: Option<i64>,
    pub released: bool,
    keeps: bool,
    /// Why it cannot be stopped, saved or removed.
    pub blocked: Option<String>,
    pub resources: Resources,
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

    /// What its host would say of it in this phase.
    pub fn as_report(&self, phase: Phase) -> Report {
        Report {
            lab_id: self.lab_id.clone(),
            generation: self.generation,
            phase,
            failure: None,
            facts: self.facts.clone(),
            resources: self.resources,
            blocked: None,
            deadline: None,
        }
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

async fn by_id(executor: impl PgExecutor<'_>, id: &str) -> sqlx::Result<Option<LabRecord>> {
    yielding_labs!("SELECT", "FROM labs WHERE lab_id = $1", id).fetch_optional(executor).await
}

impl Store {
    pub async fn lab(&self, id: &LabId) -> Result<Option<LabRecord>> {
        one(by_id(self.pool(), id.as_str())).await
    }

    pub async fn release_warm_labs(&self, host: &str) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE labs SET goal = 'absent', released_at = now(), blocked_since = NULL
             WHERE lab_host_id = $1 AND released_at IS NULL AND environment_id IS NULL",
            host
        );
        one(update.execute(self.pool())).await.map(drop)
    }

    pub async fn environments_with_labs_on(&self, host: &str) -> Result<Vec<Uuid>> {
        let query = sqlx::query_scalar!(
            r#"SELECT DISTINCT environment_id AS "id!" FROM labs
               WHERE lab_host_id = $1 AND released_at IS NULL AND environment_id IS NOT NULL"#,
            host
        );
        one(query.fetch_all(self.pool())).await
    }
}

impl Tx {
    pub async fn lab(&mut self, id: &str) -> Result<Option<LabRecord>> {
        Ok(by_id(self.sql(), id).await?)
    }

    /// For a warm lab. A student's is guarded by its environment's lock.
    pub async fn lock_lab(&mut self, id: &LabId) -> Result<LabRecord> {
        let query = yielding_labs!("SELECT", "FROM labs WHERE lab_id = $1 FOR UPDATE", id.as_str());
        Ok(query.fetch_one(self.sql()).await?)
    }

    pub async fn lock_newest_warm_lab(&mut self, host: &str) -> Result<Option<LabRecord>> {
        let query = yielding_labs!(
            "SELECT",
            "FROM labs WHERE environment_id IS NULL AND goal = 'running' AND lab_host_id = $1
             ORDER BY created_at DESC LIMIT 1 FOR UPDATE SKIP LOCKED",
            host
        );
        Ok(query.fetch_optional(self.sql()).await?)
    }

    /// Those that wait for another lab to leave, oldest first.
    pub async fn lock_waiting_labs(&mut self, host: &str) -> Result<Vec<LabRecord>> {
        let query = yielding_labs!(
            "SELECT",
            "FROM labs WHERE lab_host_id = $1 AND released_at IS NULL AND NOT admitted AND goal <> 'absent'
             ORDER BY created_at FOR UPDATE SKIP LOCKED",
            host
        );
        Ok(query.fetch_all(self.sql()).await?)
    }

    pub async fn admit(&mut self, labs: &[LabRecord]) -> Result<()> {
        let ids: Vec<_> = labs.iter().map(|lab| lab.lab_id.to_string()).collect();
        let update = sqlx::query!("UPDATE labs SET admitted = true WHERE lab_id = ANY($1)", &ids);
        Ok(update.execute(self.sql()).await.map(drop)?)
    }

    pub async fn insert_lab(
        &mut self,
        host: &str,
        new: &NewLab<'_>,
        admitted: bool,
    ) -> Result<LabRecord> {
        let insert = yielding_labs!(
            "INSERT INTO labs (lab_id, lab_host_id, template, spec, environment_id, work_version, admitted,
                               given_at, created_at, request_id)
             VALUES ($1, $2, $3, $4, $5::uuid, $6, $7, CASE WHEN $5 IS NOT NULL THEN now() END,
                     clock_timestamp(), $8)
             RETURNING",
            "",
            LabId::random().to_string(),
            host,
            new.template,
            Json(new.spec) as _,
            new.environment,
            new.work_version,
            admitted,
            Origin::request_id()
        );
        Ok(insert.fetch_one(self.sql()).await?)
    }

    /// Raises the generation, so that the host can tell a restored database that the lab is used.
    pub async fn claim_warm_lab(&mut self, new: &NewLab<'_>) -> Result<Option<LabRecord>> {
        let claim = yielding_labs!(
            "UPDATE labs SET environment_id = $1, given_at = now(), work_version = $4::bigint, request_id = $5,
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
            "",
            new.environment,
            new.template,
            Json(new.spec) as _,
            new.work_version,
            Origin::request_id()
        );
        Ok(claim.fetch_optional(self.sql()).await?)
    }

    /// Gives a lab a desired state, in a new generation. One whose stop is blocked stays so until
    /// its host says otherwise, unless it is to run again.
    pub async fn want(
        &mut self,
        lab: &mut LabRecord,
        desired: DesiredState,
        saving: bool,
    ) -> Result<()> {
        lab.blocked =
            lab.blocked.take().filter(|_| desired != DesiredState::Running && !lab.is_settled());
        (lab.desired, lab.saving, lab.generation) = (desired, saving, lab.generation + 1);
        // What follows a save still serves the request that asked for it.
        let update = sqlx::query!(
            "UPDATE labs SET goal = $2, saving = $3, generation = $4,
               request_id = COALESCE($5, CASE WHEN saving THEN request_id END),
               blocked_reason = $6::text, blocked_since = CASE WHEN $6 IS NOT NULL THEN blocked_since END
             WHERE lab_id = $1",
            lab.lab_id.as_str(),
            desired as DesiredState,
            saving,
            lab.generation,
            Origin::request_id(),
            lab.blocked
        );
        Ok(update.execute(self.sql()).await.map(drop)?)
    }

    pub async fn block(&mut self, lab: &LabId, reason: &str) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE labs SET blocked_reason = $2, blocked_since = COALESCE(blocked_since, now()) WHERE lab_id = $1",
            lab.as_str(),
            reason
        );
        Ok(update.execute(self.sql()).await.map(drop)?)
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
        let update = yielding_labs!(
            "UPDATE labs SET reported_generation = generation,
               settled_generation = CASE WHEN $2 THEN generation ELSE settled_generation END,
               blocked_since = CASE WHEN NOT $2 THEN blocked_since END,
               blocked_reason = CASE WHEN NOT $2 THEN blocked_reason END,
               ready_generation = CASE WHEN $3 THEN generation ELSE ready_generation END,
               released_at = CASE WHEN $4 THEN now() END,
               container_id = $5, network_id = COALESCE($6, CASE WHEN $7::text IS NOT NULL THEN network_id END),
               subnet = $7::cidr, address = $8, degraded = $9,
               storage_enforcement = COALESCE($10, storage_enforcement)
             WHERE lab_id = $1 RETURNING",
            "",
            lab.lab_id.as_str(),
            phase != Phase::Converging,
            phase == Phase::Running,
            phase == Phase::Absent,
            facts.container_id,
            facts.network_id,
            facts.subnet,
            facts.address,
            facts.degraded,
            facts.storage_enforcement
        );
        *lab = update.fetch_one(self.sql()).await?;
        Ok(())
    }
}
