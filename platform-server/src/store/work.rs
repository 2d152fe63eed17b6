//! Kept work. A lab is stopped, saved and committed before it is removed, and its archive replaces
//! only the one that it started from.

use chrono::{DateTime, Utc};
use rootnode_proto::LabId;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{EnvironmentTx, Result, Store, Tx, one};

const DELETE: &str = "DELETE FROM kept_work WHERE student_id = $1 AND template = $2";

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct KeptWork {
    template: String,
    bytes: i32,
    saved_at: DateTime<Utc>,
}

/// A lab that waits on the platform: for room, or else, stopped, to be saved.
#[derive(Clone, sqlx::FromRow)]
pub struct Chore {
    #[sqlx(try_from = "String")]
    pub lab_id: LabId,
    pub generation: i64,
    pub template: String,
    #[sqlx(json)]
    pub keep: Vec<String>,
    pub saving: bool,
    pub environment_id: Uuid,
}

impl Store {
    pub async fn chores(&self, host: &str) -> Result<Vec<Chore>> {
        let query = sqlx::query_as(
            "SELECT lab_id, generation, template, spec->'keep' AS keep, saving, environment_id FROM labs
             WHERE lab_host_id = $1 AND released_at IS NULL AND (saving OR NOT admitted)
               AND goal <> 'absent' AND (NOT saving OR settled_generation = generation)
             ORDER BY created_at",
        );
        one(query.bind(host).fetch_all(&self.pool)).await
    }

    /// The archive that a lab starts from. Empty if it has been deleted since.
    pub async fn work_for(&self, lab: &str) -> Result<Vec<u8>> {
        let query = sqlx::query_scalar(
            "SELECT k.archive FROM labs l JOIN environments e USING (environment_id)
             JOIN kept_work k ON (k.student_id, k.template, k.version) = (e.student_id, e.template, l.work_version)
             WHERE l.lab_id = $1",
        );
        Ok(one(query.bind(lab).fetch_optional(&self.pool)).await?.unwrap_or_default())
    }

    pub async fn kept_work(&self, student: &str) -> Result<Vec<KeptWork>> {
        let query = sqlx::query_as(
            "SELECT template, length(archive) AS bytes, saved_at FROM kept_work WHERE student_id = $1 ORDER BY 1",
        );
        one(query.bind(student).fetch_all(&self.pool)).await
    }

    pub async fn archive(&self, student: &str, template: &str) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar(
            "SELECT archive FROM kept_work WHERE student_id = $1 AND template = $2",
        );
        one(query.bind(student).bind(template).fetch_optional(&self.pool)).await
    }

    pub async fn delete_archive(&self, student: &str, template: &str) -> Result<bool> {
        let delete = sqlx::query(DELETE).bind(student).bind(template);
        Ok(one(delete.execute(&self.pool)).await?.rows_affected() > 0)
    }
}

impl Tx {
    pub async fn work_version(&mut self, student: &str, template: &str) -> Result<Option<i64>> {
        let query = sqlx::query_scalar(
            "SELECT version FROM kept_work WHERE student_id = $1 AND template = $2",
        );
        Ok(query.bind(student).bind(template).fetch_optional(self.sql()).await?)
    }
}

impl EnvironmentTx {
    pub async fn delete_kept_work(&mut self) -> Result<()> {
        let delete = sqlx::query(DELETE).bind(&self.student_id).bind(&self.template);
        Ok(delete.execute(self.tx.sql()).await.map(drop)?)
    }

    pub async fn add_archive(&mut self, name: &str, archive: &[u8]) -> Result<()> {
        let insert = sqlx::query(
            "INSERT INTO kept_work (student_id, template, archive) VALUES ($1, $2, $3)",
        );
        let insert = insert.bind(&self.student_id).bind(name).bind(archive);
        Ok(insert.execute(self.tx.sql()).await.map(drop)?)
    }

    /// False if the student has an archive that the current lab did not start from.
    pub async fn replace_archive(&mut self, archive: &[u8]) -> Result<bool> {
        let store = sqlx::query(
            "WITH kept AS (
               INSERT INTO kept_work AS k (student_id, template, archive) VALUES ($1, $2, $3)
               ON CONFLICT (student_id, template) DO UPDATE
               SET archive = EXCLUDED.archive, version = EXCLUDED.version, saved_at = now() WHERE k.version = $4
               RETURNING version)
             UPDATE labs SET work_version = kept.version FROM kept WHERE lab_id = $5",
        );
        let store = store.bind(&self.student_id).bind(&self.template).bind(archive);
        let store = store.bind(self.lab.work_version).bind(self.lab.lab_id.as_str());
        Ok(store.execute(self.tx.sql()).await?.rows_affected() > 0)
    }
}
