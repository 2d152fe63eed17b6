//! Warm pools: labs that no environment points at yet.

use std::time::Duration;

use rootnode_api::Pool;
use rootnode_platform::{Notification, notify};
use serde_json::{Value, json};
use sqlx::PgExecutor;

use super::{
    handle::{Store, one, with_deadline},
    labs::LabRecord,
    tx::Tx,
};
use crate::{config::Policy, error::Result};

fn templates(policy: &Policy) -> Value {
    let templates = policy.templates.iter();
    templates.map(|(name, t)| json!({ "template": name, "spec": t.spec, "warm": t.warm })).collect()
}

/// Labs on a host that is down or disabled do not count, so the pool is made up elsewhere. `room` is
/// left at 0.
async fn read(executor: impl PgExecutor<'_>, policy: &Policy) -> Result<Vec<Pool>> {
    let query = sqlx::query_as!(
        Pool,
        r#"SELECT t.template AS "template!", t.template = $2 AS "default!", t.warm AS "warm!", l.ready AS "ready!",
                  l.starting AS "starting!", 0::bigint AS "room!", COALESCE(f.failures, 0) AS "failures!",
                  f.last_error AS "last_error?", f.retry_at AS "retry_at?"
           FROM jsonb_to_recordset($1) AS t (template text, spec jsonb, warm bigint)
           LEFT JOIN pool_failures f USING (template, spec),
           LATERAL (
             SELECT count(*) FILTER (WHERE ready_generation = generation) AS ready,
                    count(*) FILTER (WHERE ready_generation < generation) AS starting
             FROM labs JOIN host_status USING (lab_host_id) JOIN lab_hosts USING (lab_host_id)
             WHERE environment_id IS NULL AND goal = 'running' AND template = t.template AND spec = t.spec
               AND enabled AND host_is_up(up_at)) l
           ORDER BY t.template"#,
        templates(policy),
        policy.default_template
    );
    Ok(query.fetch_all(executor).await?)
}

impl Tx {
    pub async fn pools(&mut self, policy: &Policy) -> Result<Vec<Pool>> {
        read(self.sql(), policy).await
    }

    /// A student was given a lab within the last half second.
    pub async fn students_are_arriving(&mut self) -> Result<bool> {
        let query = sqlx::query!(
            "SELECT FROM labs WHERE released_at IS NULL AND given_at > now() - INTERVAL '500ms' LIMIT 1"
        );
        Ok(query.fetch_optional(self.sql()).await?.is_some())
    }

    pub async fn forget_pool_failures(&mut self, lab: &LabRecord) -> Result<()> {
        let delete = sqlx::query!(
            "DELETE FROM pool_failures f USING labs l WHERE l.lab_id = $1 AND f.template = l.template",
            lab.lab_id.as_str()
        );
        Ok(delete.execute(self.sql()).await.map(drop)?)
    }

    /// Returns how many labs of this lab's spec have now failed in a row.
    pub async fn count_pool_failure(&mut self, lab: &LabRecord, problem: &str) -> Result<u32> {
        let upsert = sqlx::query_scalar!(
            "INSERT INTO pool_failures AS f SELECT template, spec, 1, $2, now() FROM labs WHERE lab_id = $1
             ON CONFLICT (template) DO UPDATE SET spec = EXCLUDED.spec, last_error = $2,
               failures = CASE WHEN f.spec = EXCLUDED.spec THEN f.failures + 1 ELSE 1 END
             RETURNING failures",
            lab.lab_id.as_str(),
            problem
        );
        Ok(upsert.fetch_one(self.sql()).await?.unsigned_abs())
    }

    pub async fn put_off_pool(&mut self, lab: &LabRecord, wait: Duration) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE pool_failures f SET retry_at = now() + make_interval(secs => $2) FROM labs l
             WHERE l.lab_id = $1 AND f.template = l.template",
            lab.lab_id.as_str(),
            wait.as_secs_f64()
        );
        Ok(update.execute(self.sql()).await.map(drop)?)
    }
}

impl Store {
    pub async fn pools(&self, policy: &Policy) -> Result<Vec<Pool>> {
        with_deadline(read(self.pool(), policy)).await
    }

    /// Drops warm labs that are of an older template, on a draining host, or too many.
    pub async fn trim_pools(&self, policy: &Policy) -> Result<()> {
        // An array is made once. As a join, the ranking may be planned anew for each warm lab.
        let trim = sqlx::query_scalar!(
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
            templates(policy)
        );
        let hosts = one(trim.fetch_all(self.pool())).await?;
        let hosts: Vec<_> = hosts.into_iter().map(Notification::Host).collect();
        one(async { notify(&mut *self.pool().acquire().await?, &hosts).await }).await
    }
}
