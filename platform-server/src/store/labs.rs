//! Rows of `labs`: reading one, giving it a goal, and writing down what was seen of it.

use rootnode_proto::{LabId, labhost::Phase};
use sqlx::PgConnection;
use uuid::Uuid;

use super::{Origin, Result};
use crate::{lifecycle::Goal, placement::Room, report::Facts};

/// A statement that yields [`Lab`]s, with their columns between its two halves.
macro_rules! yielding_labs {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " lab_id, lab_host_id, environment_id, goal, generation, first_generation,
              reported_generation, settled_generation, ready_generation, saving, work_version,
              released_at IS NOT NULL AS released, spec->'keep' <> '[]' AS keeps,
              memory_mb, milli_cpus, 1::bigint AS labs,
              container_id, network_id, subnet::text, address, degraded, storage_enforcement ",
            $after
        )
    };
}
pub(super) use yielding_labs;

#[derive(Clone, sqlx::FromRow)]
pub(super) struct Lab {
    #[sqlx(try_from = "String")]
    pub lab_id: LabId,
    pub lab_host_id: String,
    /// `None` in a warm pool.
    pub environment_id: Option<Uuid>,
    pub goal: Goal,
    pub generation: i64,
    pub first_generation: i64,
    pub reported_generation: i64,
    pub settled_generation: i64,
    pub ready_generation: i64,
    pub saving: bool,
    pub work_version: Option<i64>,
    pub released: bool,
    /// Its spec has kept paths.
    pub keeps: bool,
    #[sqlx(flatten)]
    pub room: Room,
    #[sqlx(flatten)]
    pub facts: Facts,
}

impl Lab {
    pub async fn read(connection: &mut PgConnection, id: &str) -> Result<Option<Self>> {
        let query = sqlx::query_as(yielding_labs!("SELECT", "FROM labs WHERE lab_id = $1"));
        Ok(query.bind(id).fetch_optional(connection).await?)
    }

    /// It has been `running` for its student, and so may hold their work.
    pub fn was_used(&self) -> bool {
        self.environment_id.is_some() && self.ready_generation >= self.first_generation
    }

    pub fn has_work(&self) -> bool {
        self.keeps && self.was_used() && self.goal != Goal::Absent
    }

    /// Gives it a goal, in a new generation.
    pub async fn want(
        &mut self,
        connection: &mut PgConnection,
        goal: Goal,
        saving: bool,
    ) -> Result<()> {
        (self.goal, self.saving, self.generation) = (goal, saving, self.generation + 1);
        // What follows a save still serves the request that asked for it.
        sqlx::query(
            "UPDATE labs SET goal = $2, saving = $3, generation = $4,
               request_id = COALESCE($5, CASE WHEN saving THEN request_id END)
             WHERE lab_id = $1",
        )
        .bind(self.lab_id.as_str())
        .bind(goal)
        .bind(saving)
        .bind(self.generation)
        .bind(Origin::request_id())
        .execute(connection)
        .await?;
        Ok(())
    }

    pub async fn write_seen(
        &self,
        connection: &mut PgConnection,
        phase: Phase,
        facts: &Facts,
    ) -> Result<()> {
        // A host that is still at work may not have looked at the lab's objects yet.
        let facts = if phase == Phase::Converging { &self.facts } else { facts };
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
        .bind(self.lab_id.as_str())
        .bind(phase != Phase::Converging)
        .bind(phase == Phase::Running)
        .bind(phase == Phase::Absent)
        .bind(&facts.container_id)
        .bind(&facts.network_id)
        .bind(&facts.subnet)
        .bind(&facts.address)
        .bind(&facts.degraded)
        .bind(&facts.storage_enforcement)
        .execute(connection)
        .await?;
        Ok(())
    }
}
