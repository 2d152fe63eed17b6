//! Warm pools: labs that no environment points at yet.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::json;
use sqlx::{PgConnection, types::Json};
use utoipa::ToSchema;

use super::{LabRecord, Notification, Result, Store, Tx, notifications, one, with_deadline};
use crate::{config::Policy, placement};

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Pool {
    pub template: String,
    /// It is the policy's `default_template`.
    #[sqlx(skip)]
    default: bool,
    /// How many warm labs the template asks for.
    pub warm: i64,
    pub ready: i64,
    pub starting: i64,
    /// How many more students' labs of this template fit the fleet now, the warm ones included.
    #[sqlx(skip)]
    pub room: i64,
    /// Warm labs that failed in a row.
    pub failures: i32,
    last_error: Option<String>,
    /// The pool starts no lab before this.
    pub retry_at: Option<DateTime<Utc>>,
}

fn templates(policy: &Policy) -> Json<Vec<serde_json::Value>> {
    let row = |(name, t): (_, &crate::config::Template)| json!({ "template": name, "spec": t.spec, "warm": t.warm });
    Json(policy.templates.iter().map(row).collect())
}

/// Labs on a host that is down or disabled do not count, so the pool is made up elsewhere.
async fn read(connection: &mut PgConnection, policy: &Policy) -> Result<Vec<Pool>> {
    let query = sqlx::query_as(
        "SELECT t.template, t.warm, l.ready, l.starting, COALESCE(f.failures, 0) AS failures,
                f.last_error, f.retry_at
         FROM jsonb_to_recordset($1) AS t (template text, spec jsonb, warm bigint)
         LEFT JOIN pool_failures f USING (template, spec),
         LATERAL (
           SELECT count(*) FILTER (WHERE ready_generation = generation) AS ready,
                  count(*) FILTER (WHERE ready_generation < generation) AS starting
           FROM labs JOIN host_status USING (lab_host_id) JOIN lab_hosts USING (lab_host_id)
           WHERE environment_id IS NULL AND goal = 'running' AND template = t.template AND spec = t.spec
             AND enabled AND host_is_up(up_at)) l
         ORDER BY t.template",
    );
    Ok(query.bind(templates(policy)).fetch_all(connection).await?)
}

impl Tx {
    pub async fn pools(&mut self, policy: &Policy) -> Result<Vec<Pool>> {
        read(self.sql(), policy).await
    }

    /// A student was given a lab within the last half second.
    pub async fn students_are_arriving(&mut self) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM labs WHERE released_at IS NULL AND given_at > now() - INTERVAL '500ms')",
        );
        Ok(query.fetch_one(self.sql()).await?)
    }

    pub async fn forget_pool_failures(&mut self, lab: &LabRecord) -> Result<()> {
        let delete = sqlx::query(
            "DELETE FROM pool_failures f USING labs l WHERE l.lab_id = $1 AND f.template = l.template",
        );
        Ok(delete.bind(lab.lab_id.as_str()).execute(self.sql()).await.map(drop)?)
    }

    /// Returns how many labs of this lab's spec have now failed in a row.
    pub async fn count_pool_failure(&mut self, lab: &LabRecord, problem: &str) -> Result<u32> {
        let upsert = sqlx::query_scalar(
            "INSERT INTO pool_failures AS f SELECT template, spec, 1, $2, now() FROM labs WHERE lab_id = $1
             ON CONFLICT (template) DO UPDATE SET spec = EXCLUDED.spec, last_error = $2,
               failures = CASE WHEN f.spec = EXCLUDED.spec THEN f.failures + 1 ELSE 1 END
             RETURNING failures",
        );
        let failures: i32 =
            upsert.bind(lab.lab_id.as_str()).bind(problem).fetch_one(self.sql()).await?;
        Ok(failures.unsigned_abs())
    }

    pub async fn put_off_pool(&mut self, lab: &LabRecord, wait: Duration) -> Result<()> {
        let update = sqlx::query(
            "UPDATE pool_failures f SET retry_at = now() + $2 FROM labs l
             WHERE l.lab_id = $1 AND f.template = l.template",
        );
        Ok(update.bind(lab.lab_id.as_str()).bind(wait).execute(self.sql()).await.map(drop)?)
    }
}

impl Store {
    pub async fn pools(&self, policy: &Policy) -> Result<Vec<Pool>> {
        let hosts = self.hosts().await?;
        let mut pools =
            with_deadline(async { read(&mut *self.pool.acquire().await?, policy).await }).await?;
        for pool in &mut pools {
            pool.default = pool.template == policy.default_template;
            pool.room = placement::room_for(&hosts, &policy.templates[&pool.template].spec);
        }
        Ok(pools)
    }

    /// Drops warm labs that are of an older template, on a draining host, or too many.
    pub async fn trim_pools(&self, policy: &Policy) -> Result<()> {
        // An array is made once. As a join, the ranking may be planned anew for each warm lab.
        let trim = sqlx::query_scalar(
            "WITH ranked AS (
               SELECT l.lab_id, COALESCE(t.warm, 0) AS warm, h.draining,
                      row_number() OVER (PARTITION BY l.template, t.warm, h.enabled
                        ORDER BY host_is_up(s.up_at) DESC, l.ready_generation DESC, l.created_at) AS place
               FROM labs l JOIN lab_hosts h USING (lab_host_id) JOIN host_status s USING (lab_host_id)
               LEFT JOIN jsonb_to_recordset($1) AS t (template text, spec jsonb, warm bigint) USING (template, spec)
               WHERE l.environment_id IS NULL AND l.goal = 'running')
             UPDATE labs SET goal = 'absent', generation = generation + 1
             WHERE lab_id IN (
               SELECT lab_id FROM labs WHERE environment_id IS NULL AND goal = 'running'
                 AND lab_id = ANY (ARRAY(SELECT lab_id FROM ranked WHERE place > warm OR draining))
                 AND NOT pg_try_advisory_xact_lock_shared(compared_lock(lab_host_id))
               FOR UPDATE SKIP LOCKED)
             RETURNING lab_host_id",
        );
        let hosts: Vec<String> = one(trim.bind(templates(policy)).fetch_all(&self.pool)).await?;
        let wakes: Vec<_> = hosts.into_iter().map(Notification::Host).collect();
        with_deadline(async { notifications::send(&mut *self.pool.acquire().await?, &wakes).await })
            .await
    }
}
