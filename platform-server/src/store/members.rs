//! The students of cohorts, and what is still to be done for each.
//!
//! PostgreSQL's statistics take a new cohort for empty. So what is done for each student looks up a
//! primary key and nothing else, or it may be planned as a scan of the whole cohort.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{
    handle::{Store, one},
    origin::Origin,
    tx::Tx,
};
use crate::{
    domain::cohort::{Action, Mark, Member},
    error::{Error, Result},
};

/// Puts off (`$wait`), or else refuses, the members that a condition picks.
macro_rules! refuse_members {
    ($task:ident, $why:ident, $wait:ident, $which:literal, $argument:expr) => {
        sqlx::query!(
            "UPDATE cohort_members SET not_before = now() + INTERVAL '500ms', action = CASE WHEN $3 THEN action END,
               code = CASE WHEN NOT $3 THEN $4 END, detail = CASE WHEN NOT $3 THEN $5 END
             WHERE " + $which,
            $task.cohort,
            $task.action as Action,
            $wait,
            $why.code().to_string(),
            $why.to_string(),
            $argument
        )
    };
}

pub struct MemberTask {
    pub cohort: String,
    pub student_id: String,
    pub environment_id: Option<Uuid>,
    pub action: Action,
    pub actor: String,
    pub origin: Origin,
    asked_at: DateTime<Utc>,
    /// What stands in the way may be waited for a little longer.
    pub recent: bool,
}

impl Store {
    /// With `wait`, the student is tried again shortly.
    pub async fn refuse_member(&self, task: &MemberTask, why: &Error, wait: bool) -> Result<()> {
        let update = refuse_members!(
            task,
            why,
            wait,
            "cohort = $1 AND action = $2 AND student_id = $6",
            task.student_id
        );
        one(update.execute(self.pool())).await.map(drop)
    }

    /// The same for everyone else in the task's request who needs a new environment.
    pub async fn refuse_members_without_environments(
        &self,
        task: &MemberTask,
        why: &Error,
        wait: bool,
    ) -> Result<()> {
        let update = refuse_members!(
            task,
            why,
            wait,
            "ctid = ANY (ARRAY(
               SELECT ctid FROM cohort_members m
               WHERE cohort = $1 AND action = $2 AND asked_at = $6 AND NOT EXISTS
                 (SELECT FROM environments e WHERE e.student_id = m.student_id AND status <> 'destroyed')
               FOR UPDATE SKIP LOCKED))",
            task.asked_at
        );
        one(update.execute(self.pool())).await.map(drop)
    }
}

impl Tx {
    /// In the roster's order.
    pub async fn members(&mut self, cohort: &str) -> Result<Vec<Member>> {
        let query = sqlx::query_as!(
            Member,
            r#"SELECT student_id, position, action AS "action: Action", environment_id,
                      code IS NOT NULL AS "refused!",
                      (SELECT error_code FROM environments e WHERE e.environment_id = m.environment_id) IS NOT NULL
                        AS "lab_failed!"
               FROM cohort_members m WHERE cohort = $1 ORDER BY position"#,
            cohort
        );
        Ok(query.fetch_all(self.sql()).await?)
    }

    /// Those who leave are due first, so that their room is there for those who join.
    pub async fn mark_members(
        &mut self,
        cohort: &str,
        marks: &[Mark<'_>],
        actor: &str,
    ) -> Result<()> {
        let (students, positions, actions): (Vec<_>, Vec<_>, Vec<_>) =
            marks.iter().map(|mark| (mark.student_id, mark.position, mark.action)).collect();
        let upsert = sqlx::query!(
            "INSERT INTO cohort_members (cohort, student_id, position, action, actor, key_name, request_id, not_before)
             SELECT $1, m.*, $5, $6, $7, CASE WHEN action = 'remove' THEN now() - INTERVAL '1s' ELSE now() END
             FROM unnest($2::text[], $3::int[], $4::member_action[]) AS m (student_id, position, action)
             ON CONFLICT (cohort, student_id) DO UPDATE
             SET position = EXCLUDED.position, action = EXCLUDED.action, not_before = EXCLUDED.not_before,
                 actor = $5, key_name = $6, request_id = $7, asked_at = now(), code = NULL, detail = NULL",
            cohort,
            students as _,
            &positions,
            actions as _,
            actor,
            Origin::key_name(),
            Origin::request_id()
        );
        Ok(upsert.execute(self.sql()).await.map(drop)?)
    }

    pub async fn delete_members(&mut self, cohort: &str, student_ids: &[&str]) -> Result<()> {
        // `IS TRUE` makes the list a hash table, and not one side of a join.
        let delete = sqlx::query!(
            "DELETE FROM cohort_members WHERE cohort = $1 AND (student_id IN (SELECT unnest($2::text[]))) IS TRUE",
            cohort,
            student_ids as _
        );
        Ok(delete.execute(self.sql()).await.map(drop)?)
    }

    pub async fn lock_next_member(&mut self) -> Result<Option<MemberTask>> {
        let next = sqlx::query!(
            r#"SELECT cohort, student_id, environment_id, action AS "action!: Action", actor, key_name, request_id,
                      asked_at, asked_at > now() - INTERVAL '30s' AS "recent!"
               FROM cohort_members WHERE action IS NOT NULL AND not_before <= now()
               ORDER BY not_before, position LIMIT 1 FOR UPDATE SKIP LOCKED"#
        );
        Ok(next.fetch_optional(self.sql()).await?.map(|row| MemberTask {
            cohort: row.cohort,
            student_id: row.student_id,
            environment_id: row.environment_id,
            action: row.action,
            actor: row.actor,
            origin: Origin { key_name: row.key_name, request_id: row.request_id },
            asked_at: row.asked_at,
            recent: row.recent,
        }))
    }

    pub async fn finish_member(
        &mut self,
        MemberTask { cohort, student_id, action, .. }: &MemberTask,
        environment: Option<Uuid>,
    ) -> Result<()> {
        let finish = if *action == Action::Remove {
            sqlx::query!(
                "DELETE FROM cohort_members WHERE cohort = $1 AND student_id = $2",
                cohort,
                student_id
            )
        } else {
            sqlx::query!(
                "UPDATE cohort_members SET action = NULL, environment_id = $3 WHERE cohort = $1 AND student_id = $2",
                cohort,
                student_id,
                environment
            )
        };
        Ok(finish.execute(self.sql()).await.map(drop)?)
    }
}
