//! Rows of `cohorts`, and a cohort as the API shows it.
//!
//! A cohort's row is locked first, then its members, then their environments.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use rootnode_api::{Cohort, Counts, ErrorCode, Member, MemberState};

use super::{
    handle::{Store, one},
    tx::Tx,
};
use crate::error::{Error, Result};

pub struct CohortRecord {
    pub template: String,
    pub ends_at: Option<DateTime<Utc>>,
    /// The `Idempotency-Key` of its last reset.
    pub reset_key: Option<String>,
    /// By the database's clock.
    pub now: DateTime<Utc>,
}

impl Tx {
    pub async fn insert_cohort_if_new(&mut self, name: &str, template: &str) -> Result<()> {
        let insert = sqlx::query!(
            "INSERT INTO cohorts (name, template) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            name,
            template
        );
        Ok(insert.execute(self.sql()).await.map(drop)?)
    }

    pub async fn cohort(&mut self, name: &str) -> Result<CohortRecord> {
        let query = sqlx::query_as!(
            CohortRecord,
            r#"SELECT template, ends_at, reset_key, clock_timestamp() AS "now!" FROM cohorts WHERE name = $1"#,
            name
        );
        query.fetch_optional(self.sql()).await?.ok_or(Error::NoCohort)
    }

    /// Also waits for any member that is being acted on.
    pub async fn lock_cohort(&mut self, name: &str) -> Result<CohortRecord> {
        let cohort = sqlx::query!("SELECT FROM cohorts WHERE name = $1 FOR NO KEY UPDATE", name);
        cohort.execute(self.sql()).await?;
        let members = sqlx::query!("SELECT FROM cohort_members WHERE cohort = $1 FOR UPDATE", name);
        members.execute(self.sql()).await?;
        self.cohort(name).await
    }

    pub async fn write_cohort(&mut self, name: &str, cohort: &CohortRecord) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE cohorts SET template = $2, ends_at = $3, reset_key = $4 WHERE name = $1",
            name,
            cohort.template,
            cohort.ends_at,
            cohort.reset_key
        );
        Ok(update.execute(self.sql()).await.map(drop)?)
    }

    /// A template other than this one that the cohort has live environments of.
    pub async fn other_template(&mut self, name: &str, template: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar!(
            "SELECT template FROM environments
             WHERE cohort = $1 AND template <> $2 AND status NOT IN ('destroying', 'destroyed') LIMIT 1",
            name,
            template
        );
        Ok(query.fetch_optional(self.sql()).await?)
    }
}

impl Store {
    /// One cohort or all, without their students.
    pub async fn cohorts(&self, name: Option<&str>) -> Result<Vec<Cohort>> {
        let query = sqlx::query!(
            r#"SELECT c.name AS "name!", c.template AS "template!", c.ends_at, c.created_at AS "created_at!",
                      count(*) FILTER (WHERE state = 'pending') AS "pending!",
                      count(*) FILTER (WHERE state = 'starting') AS "starting!",
                      count(*) FILTER (WHERE state = 'ready') AS "ready!",
                      count(*) FILTER (WHERE state = 'suspended') AS "suspended!",
                      count(*) FILTER (WHERE state = 'failed') AS "failed!",
                      count(*) FILTER (WHERE state = 'ending') AS "ending!",
                      count(*) FILTER (WHERE state = 'ended') AS "ended!"
               FROM cohorts c LEFT JOIN member_states s ON s.cohort = c.name AND ($1::text IS NULL OR s.cohort = $1)
               WHERE $1 IS NULL OR c.name = $1 GROUP BY c.name ORDER BY c.name"#,
            name
        );
        let query = query.map(|row| Cohort {
            name: row.name,
            template: row.template,
            ends_at: row.ends_at,
            created_at: row.created_at,
            counts: Counts {
                pending: row.pending,
                starting: row.starting,
                ready: row.ready,
                suspended: row.suspended,
                failed: row.failed,
                ending: row.ending,
                ended: row.ended,
            },
            students: None,
        });
        one(query.fetch_all(self.pool())).await
    }

    /// Reads the counts first, so that a settled count implies settled students and environments.
    pub async fn cohort(&self, name: &str) -> Result<Cohort> {
        let cohort = self.cohorts(Some(name)).await?.pop().ok_or(Error::NoCohort)?;
        let query = sqlx::query!(
            r#"SELECT student_id AS "student_id!", state AS "state!: MemberState", code AS "code: ErrorCode",
                      detail, environment_id
               FROM member_states WHERE cohort = $1 ORDER BY position"#,
            name
        );
        let rows = one(query.fetch_all(self.pool())).await?;
        let ids: Vec<_> = rows.iter().filter_map(|row| row.environment_id).collect();
        let environments = self.environments_with_ids(&ids).await?.into_iter();
        let mut by_id: HashMap<_, _> =
            environments.map(|each| (each.environment_id, each)).collect();
        let students = rows.into_iter().map(|row| Member {
            student_id: row.student_id,
            state: row.state,
            code: row.code,
            detail: row.detail.into(),
            environment: row.environment_id.and_then(|id| by_id.remove(&id)),
        });
        Ok(Cohort { students: Some(students.collect()), ..cohort })
    }

    pub async fn cohort_template(&self, name: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar!("SELECT template FROM cohorts WHERE name = $1", name);
        one(query.fetch_optional(self.pool())).await
    }
}
