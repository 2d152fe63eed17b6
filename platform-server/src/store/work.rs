//! Kept work. A lab is stopped, saved and committed before it is removed, and its archive replaces
//! only the one that it started from.

use chrono::{DateTime, Utc};
use rootnode_proto::{code, labhost::Phase};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    Error, Result, Store, Wake, in_time,
    labs::Lab,
    locked::{Locked, SYSTEM},
    one, orphans,
};
use crate::{
    config::Policy,
    lifecycle::{Goal, Status},
    report::{Facts, Failure, Report},
};

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct KeptWork {
    template: String,
    bytes: i32,
    saved_at: DateTime<Utc>,
}

/// A lab that waits on the platform: for room, or else, stopped, to be saved.
#[derive(Clone, sqlx::FromRow)]
pub struct Chore {
    pub lab_id: String,
    pub generation: i64,
    pub template: String,
    #[sqlx(json)]
    pub keep: Vec<String>,
    pub saving: bool,
    environment_id: Uuid,
}

pub enum Saved {
    Archive(Vec<u8>),
    /// The container is gone, so the earlier archive is all that there is.
    Nothing,
    Failed(String),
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

    /// Commits a save together with what it was for: the removal, or the next lab.
    pub async fn saved(&self, chore: &Chore, saved: Saved, policy: &Policy) -> Result<()> {
        in_time(async {
            let mut locked = self.lock(chore.environment_id).await?;
            let lab = Lab::read(&mut locked.tx, &chore.lab_id).await?;
            let Some(lab) = lab.filter(|lab| lab.saving && lab.generation == chore.generation)
            else {
                return Ok(());
            };
            if lab.lab_id != locked.lab.lab_id {
                locked.set_aside(lab, saved).await?;
                return locked.commit().await;
            }
            let problem = match saved {
                Saved::Archive(archive) => locked.keep(&archive).await?,
                Saved::Nothing => None,
                Saved::Failed(why) => Some(why),
            };
            match problem {
                Some(detail) => {
                    locked.event("save_failed", SYSTEM, json!({ "reason": detail }));
                    locked.fail(&Failure { code: code::SAVE_FAILED.into(), detail }).await?;
                }
                None if locked.status == Status::Destroying => locked.want(Goal::Absent).await?,
                None => match locked.hand_over(policy).await {
                    Ok(()) => locked.start_if_warm(),
                    Err(refusal @ (Error::NoHost(_) | Error::FleetFull(_))) => {
                        locked
                            .fail(&Failure {
                                code: refusal.code().into(),
                                detail: refusal.to_string(),
                            })
                            .await?;
                    }
                    Err(error) => return Err(error),
                },
            }
            locked.commit().await
        })
        .await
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
        in_time(async { delete(&mut *self.pool.acquire().await?, student, template).await }).await
    }
}

pub(super) async fn delete(
    connection: &mut sqlx::PgConnection,
    student: &str,
    template: &str,
) -> Result<bool> {
    let delete = sqlx::query("DELETE FROM kept_work WHERE student_id = $1 AND template = $2");
    Ok(delete.bind(student).bind(template).execute(connection).await?.rows_affected() > 0)
}

impl Locked {
    /// The student has moved on, so a lab that they left on a silent host replaces no archive. One
    /// that cannot be saved is left to the operator, as an orphan.
    async fn set_aside(&mut self, mut lab: Lab, saved: Saved) -> Result<()> {
        let mut detail = json!({ "lab_id": lab.lab_id });
        if let Saved::Archive(archive) = &saved {
            let name = format!("{}@{}", self.template, lab.lab_id);
            let insert = sqlx::query(
                "INSERT INTO kept_work (student_id, template, archive) VALUES ($1, $2, $3)",
            );
            insert.bind(&self.student_id).bind(&name).bind(archive).execute(&mut *self.tx).await?;
            detail["archive"] = json!(name);
            self.event("work_set_aside", SYSTEM, detail.clone());
        }
        let generation = lab.generation;
        lab.want(&mut self.tx, Goal::Absent, false).await?;
        self.wakes.push(Wake::Host(lab.lab_host_id.clone()));
        if let Saved::Failed(why) = saved {
            detail["reason"] = json!(why);
            self.event("save_failed", SYSTEM, detail);
            lab.write_seen(&mut self.tx, Phase::Absent, &Facts::default()).await?;
            let Lab { lab_id, facts, room, .. } = lab;
            let orphan =
                Report { lab_id, generation, phase: Phase::Stopped, failure: None, facts, room };
            orphans::note(&mut self.tx, &lab.lab_host_id, &orphan).await?;
        }
        Ok(())
    }

    /// Stores the current lab's archive, or says why not.
    async fn keep(&mut self, archive: &[u8]) -> Result<Option<String>> {
        let store = sqlx::query(
            "WITH kept AS (
               INSERT INTO kept_work AS k (student_id, template, archive) VALUES ($1, $2, $3)
               ON CONFLICT (student_id, template) DO UPDATE
               SET archive = EXCLUDED.archive, version = EXCLUDED.version, saved_at = now() WHERE k.version = $4
               RETURNING version)
             UPDATE labs SET work_version = kept.version FROM kept WHERE lab_id = $5",
        );
        let store = store
            .bind(&self.student_id)
            .bind(&self.template)
            .bind(archive)
            .bind(self.lab.work_version);
        if store.bind(self.lab.lab_id.as_str()).execute(&mut *self.tx).await?.rows_affected() == 0 {
            return Ok(Some("the student has an archive that this lab did not start from".into()));
        }
        self.event(
            "work_saved",
            SYSTEM,
            json!({ "lab_id": self.lab.lab_id, "bytes": archive.len() }),
        );
        Ok(None)
    }
}
