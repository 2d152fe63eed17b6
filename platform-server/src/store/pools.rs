//! Warm pools: labs that no environment points at yet.

use chrono::{DateTime, Utc};
use rootnode_proto::labhost::Phase;
use serde::Serialize;
use serde_json::json;
use sqlx::{PgConnection, types::Json};
use utoipa::ToSchema;

use super::{Result, Store, Wake, in_time, labs::Lab, one, room, supply, wake};
use crate::{
    config::Policy,
    lifecycle::Goal,
    placement::{self, Room},
    report::Report,
};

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
    retry_at: Option<DateTime<Utc>>,
}

impl Pool {
    /// After a failure, one lab at a time finds out whether the template works again.
    fn missing(&self) -> i64 {
        let missing = self.warm - self.ready - self.starting;
        match self.retry_at {
            None => missing,
            Some(at) => missing.min(i64::from(self.starting == 0 && at <= Utc::now())),
        }
    }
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

/// What a report on a warm lab means for its pool. One that fails or falls ill is dropped.
pub(super) async fn note(
    connection: &mut PgConnection,
    lab: &mut Lab,
    report: &Report,
) -> Result<()> {
    let problem = match (&report.failure, report.phase, &report.facts.degraded) {
        (Some(failure), ..) => format!("{}: {}", failure.code, failure.detail),
        (None, Phase::Running, Some(why)) => format!("degraded: {why}"),
        (None, Phase::Running, None) => {
            let forgive = sqlx::query(
                "DELETE FROM pool_failures f USING labs l WHERE l.lab_id = $1 AND f.template = l.template",
            );
            forgive.bind(lab.lab_id.as_str()).execute(connection).await?;
            return Ok(());
        }
        _ => return Ok(()),
    };
    tracing::warn!(lab = %lab.lab_id, ?problem, "dropping a warm lab");
    lab.want(connection, Goal::Absent, false).await?;
    let back_off = sqlx::query(
        "INSERT INTO pool_failures AS f SELECT template, spec, 1, $2, now() + INTERVAL '1s' FROM labs WHERE lab_id = $1
         ON CONFLICT (template) DO UPDATE SET spec = EXCLUDED.spec, last_error = $2,
           failures = CASE WHEN f.spec = EXCLUDED.spec THEN f.failures + 1 ELSE 1 END,
           retry_at = now() + INTERVAL '1s' * CASE WHEN f.spec = EXCLUDED.spec
                                                   THEN LEAST(300, 2 ^ LEAST(f.failures, 9)) ELSE 1 END",
    );
    back_off.bind(lab.lab_id.as_str()).bind(problem).execute(connection).await?;
    Ok(())
}

impl Store {
    pub async fn pools(&self, policy: &Policy) -> Result<Vec<Pool>> {
        let hosts = self.hosts().await?;
        let mut pools =
            in_time(async { read(&mut *self.pool.acquire().await?, policy).await }).await?;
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
        let wakes: Vec<_> = hosts.into_iter().map(Wake::Host).collect();
        in_time(async { wake::send(&mut *self.pool.acquire().await?, &wakes).await }).await
    }

    /// Starts what the pools lack, as far as hosts are idle and have room.
    pub async fn refill_pools(&self, policy: &Policy) -> Result<()> {
        in_time(async {
            let mut tx = self.pool.begin().await?;
            if read(&mut tx, policy).await?.iter().all(|pool| pool.missing() <= 0) {
                return Ok(());
            }
            // A class that is arriving has the hosts and the database to itself.
            let arriving = sqlx::query_scalar(
                "SELECT EXISTS (SELECT FROM labs WHERE released_at IS NULL AND given_at > now() - INTERVAL '500ms')",
            );
            if arriving.fetch_one(&mut *tx).await? {
                return Ok(());
            }
            let (mut hosts, mut wakes) = (room::lock(&mut tx, None).await?, Vec::new());
            let mut pools = read(&mut tx, policy).await?;
            // The emptiest first, so that one large pool does not starve the rest.
            pools.sort_by_key(|pool| pool.ready + pool.starting);
            for pool in pools {
                let spec = &policy.templates[&pool.template].spec;
                let need = Room::of(spec);
                for _ in 0..pool.missing() {
                    let Some(host) = placement::for_pool(&hosts, spec) else { break };
                    let lab = supply::insert(&mut tx, host, &pool.template, spec, None, None).await?;
                    for host in hosts.iter_mut().filter(|host| host.lab_host_id == lab.lab_host_id) {
                        (host.reserved, host.occupied) = (host.reserved + need, host.occupied + need);
                        host.starting += 1;
                    }
                    wakes.push(Wake::Host(lab.lab_host_id));
                }
            }
            wake::send(&mut tx, &wakes).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}
