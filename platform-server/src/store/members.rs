//! The students of cohorts who have something still to be done for them.

use chrono::{DateTime, Utc};
use sqlx::{Postgres, postgres::PgArguments, query::Query};
use uuid::Uuid;

use super::{EnvironmentTx, Error, Origin, Result, Store, Tx, one};
use crate::domain::cohort::Action;

/// Puts off, or else refuses, the members that a condition picks.
macro_rules! refuse_members {
    ($which:literal) => {
        concat!(
            "UPDATE cohort_members SET not_before = now() + INTERVAL '500ms', action = CASE WHEN $3 THEN action END,
               code = CASE WHEN NOT $3 THEN $4 END, detail = CASE WHEN NOT $3 THEN $5 END
             WHERE ",
            $which
        )
    };
}

#[derive(sqlx::FromRow)]
pub struct MemberTask {
    pub cohort: String,
    pub student_id: String,
    pub environment_id: Option<Uuid>,
    pub action: Action,
    pub actor: String,
    #[sqlx(flatten)]
    pub origin: Origin,
    asked_at: DateTime<Utc>,
    /// What stands in the way may be waited for a little longer.
    pub recent: bool,
}

impl MemberTask {
    fn refusal(
        &self,
        sql: &'static str,
        why: &Error,
        wait: bool,
    ) -> Query<'_, Postgres, PgArguments> {
        let query = sqlx::query(sql).bind(&self.cohort).bind(self.action).bind(wait);
        query.bind(why.code()).bind(why.to_string())
    }
}

impl Store {
    /// With `wait`, the student is tried again shortly.
    pub async fn refuse_member(&self, task: &MemberTask, why: &Error, wait: bool) -> Result<()> {
        let sql = refuse_members!("cohort = $1 AND action = $2 AND student_id = $6");
        one(task.refusal(sql, why, wait).bind(&task.student_id).execute(&self.pool)).await.map(drop)
    }

    /// The same for everyone else in the task's request who needs a new environment.
    pub async fn refuse_members_without_environments(
        &self,
        task: &MemberTask,
        why: &Error,
        wait: bool,
    ) -> Result<()> {
        let sql = refuse_members!(
            "ctid = ANY (ARRAY(
               SELECT ctid FROM cohort_members m
               WHERE cohort = $1 AND action = $2 AND asked_at = $6 AND NOT EXISTS
                 (SELECT FROM environments e WHERE e.student_id = m.student_id AND status <> 'destroyed')
               FOR UPDATE SKIP LOCKED))"
        );
        one(task.refusal(sql, why, wait).bind(task.asked_at).execute(&self.pool)).await.map(drop)
    }
}

impl Tx {
    pub async fn lock_next_member(&mut self) -> Result<Option<MemberTask>> {
        let next = sqlx::query_as(
            "SELECT *, asked_at > now() - INTERVAL '30s' AS recent FROM cohort_members
             WHERE action IS NOT NULL AND not_before <= now()
             ORDER BY not_before, position LIMIT 1 FOR UPDATE SKIP LOCKED",
        );
        Ok(next.fetch_optional(self.sql()).await?)
    }

    pub async fn cohort_template(&mut self, cohort: &str) -> Result<String> {
        let query = sqlx::query_scalar("SELECT template FROM cohorts WHERE name = $1");
        Ok(query.bind(cohort).fetch_one(self.sql()).await?)
    }

    pub async fn finish_member(
        &mut self,
        task: &MemberTask,
        environment: Option<Uuid>,
    ) -> Result<()> {
        let finish = sqlx::query(
            "WITH removed AS (DELETE FROM cohort_members WHERE cohort = $1 AND student_id = $2 AND $4)
             UPDATE cohort_members SET action = NULL, environment_id = $3
             WHERE cohort = $1 AND student_id = $2 AND NOT $4",
        );
        let finish = finish.bind(&task.cohort).bind(&task.student_id).bind(environment);
        Ok(finish.bind(task.action == Action::Remove).execute(self.sql()).await.map(drop)?)
    }
}

impl EnvironmentTx {
    /// False if it is in another cohort.
    pub async fn join_cohort(&mut self, cohort: &str) -> Result<bool> {
        let join = sqlx::query(
            "UPDATE environments SET cohort = $2 WHERE environment_id = $1 AND COALESCE(cohort, $2) = $2",
        );
        Ok(join.bind(self.id).bind(cohort).execute(self.tx.sql()).await?.rows_affected() > 0)
    }
}
