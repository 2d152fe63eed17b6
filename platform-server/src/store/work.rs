//! Kept work. A lab is stopped, saved and committed before it is removed, and its archive replaces
//! only the one that it started from.

use rootnode_api::KeptWork;
use rootnode_proto::LabId;
use sqlx::{PgExecutor, types::Json};
use uuid::Uuid;

use super::{
    environment_tx::EnvironmentTx,
    handle::{Store, one},
    labs::lab_id,
    tx::Tx,
};
use crate::error::Result;

/// A lab that waits on the platform: for room, or else, stopped, to be saved.
#[derive(Clone)]
pub struct WaitingLab {
    pub lab_id: LabId,
    pub generation: i64,
    pub template: String,
    pub keep: Vec<String>,
    pub saving: bool,
    pub environment_id: Uuid,
}

async fn delete(
    executor: impl PgExecutor<'_>,
    student: &str,
    template: &str,
) -> sqlx::Result<bool> {
    let delete = sqlx::query!(
        "DELETE FROM kept_work WHERE student_id = $1 AND template = $2",
        student,
        template
    );
    Ok(delete.execute(executor).await?.rows_affected() > 0)
}

impl Store {
    pub async fn waiting_labs(&self, host: &str) -> Result<Vec<WaitingLab>> {
        let query = sqlx::query!(
            r#"SELECT lab_id, generation, template, spec->'keep' AS "keep!: Json<Vec<String>>", saving,
                      environment_id AS "environment_id!"
               FROM labs WHERE lab_host_id = $1 AND released_at IS NULL AND (saving OR NOT admitted)
                 AND goal <> 'absent' AND (NOT saving OR settled_generation = generation)
               ORDER BY created_at"#,
            host
        );
        let query = query.try_map(|row| {
            Ok(WaitingLab {
                lab_id: lab_id(row.lab_id)?,
                generation: row.generation,
                template: row.template,
                keep: row.keep.0,
                saving: row.saving,
                environment_id: row.environment_id,
            })
        });
        one(query.fetch_all(self.pool())).await
    }

    /// The archive that a lab starts from. Empty if it has been deleted since.
    pub async fn work_for(&self, lab: &str) -> Result<Vec<u8>> {
        let query = sqlx::query_scalar!(
            "SELECT k.archive FROM labs l JOIN environments e USING (environment_id)
             JOIN kept_work k ON (k.student_id, k.template, k.version) = (e.student_id, e.template, l.work_version)
             WHERE l.lab_id = $1",
            lab
        );
        Ok(one(query.fetch_optional(self.pool())).await?.unwrap_or_default())
    }

    pub async fn kept_work(&self, student: &str) -> Result<Vec<KeptWork>> {
        let query = sqlx::query_as!(
            KeptWork,
            r#"SELECT template, length(archive) AS "bytes!", saved_at FROM kept_work WHERE student_id = $1
               ORDER BY 1"#,
            student
        );
        one(query.fetch_all(self.pool())).await
    }

    pub async fn archive(&self, student: &str, template: &str) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar!(
            "SELECT archive FROM kept_work WHERE student_id = $1 AND template = $2",
            student,
            template
        );
        one(query.fetch_optional(self.pool())).await
    }

    pub async fn delete_archive(&self, student: &str, template: &str) -> Result<bool> {
        one(delete(self.pool(), student, template)).await
    }
}

impl Tx {
    pub async fn work_version(&mut self, student: &str, template: &str) -> Result<Option<i64>> {
        let query = sqlx::query_scalar!(
            "SELECT version FROM kept_work WHERE student_id = $1 AND template = $2",
            student,
            template
        );
        Ok(query.fetch_optional(self.sql()).await?)
    }
}

impl EnvironmentTx {
    pub async fn delete_kept_work(&mut self) -> Result<()> {
        Ok(delete(self.tx.sql(), &self.student_id, &self.template).await.map(drop)?)
    }

    pub async fn add_archive(&mut self, name: &str, archive: &[u8]) -> Result<()> {
        let insert = sqlx::query!(
            "INSERT INTO kept_work (student_id, template, archive) VALUES ($1, $2, $3)",
            self.student_id,
            name,
            archive
        );
        Ok(insert.execute(self.tx.sql()).await.map(drop)?)
    }

    /// False if the student has an archive that the current lab did not start from.
    pub async fn replace_archive(&mut self, archive: &[u8]) -> Result<bool> {
        let store = sqlx::query!(
            "WITH kept AS (
               INSERT INTO kept_work AS k (student_id, template, archive) VALUES ($1, $2, $3)
               ON CONFLICT (student_id, template) DO UPDATE
               SET archive = EXCLUDED.archive, version = EXCLUDED.version, saved_at = now() WHERE k.version = $4
               RETURNING version)
             UPDATE labs SET work_version = kept.version FROM kept WHERE lab_id = $5",
            self.student_id,
            self.template,
            archive,
            self.lab.work_version,
            self.lab.lab_id.as_str()
        );
        Ok(store.execute(self.tx.sql()).await?.rows_affected() > 0)
    }
}
