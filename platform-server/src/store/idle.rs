//! The idle clock and the reaper's work. A trigger derives `destroy_at` from what is written here.
//!
//! Nothing is warned or reaped on a host that has not just been heard from, and hearing from it
//! credits its outage first. So time in which a student could not have been seen never counts.

use std::time::Duration;

use serde_json::json;
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{Result, Store, in_time, one};
use crate::{
    config::Policy,
    lifecycle::{Status, Step},
};

const REAPER: &str = "reaper";
/// More than two missed heartbeats.
pub(super) const OUTAGE: Duration = Duration::from_secs(5);

pub(super) async fn restart_clock(connection: &mut PgConnection, id: Uuid) -> Result<()> {
    sqlx::query("SELECT restart_clock($1)").bind(id).execute(connection).await?;
    Ok(())
}

pub(super) async fn credit_outage(connection: &mut PgConnection, host: &str) -> Result<()> {
    let update = sqlx::query(
        "UPDATE environments e
         SET outage = outage + (now() - LEAST(now(), GREATEST(h.up_at, e.last_active_at, e.created_at)))
         FROM (SELECT up_at FROM host_status WHERE lab_host_id = $1 FOR UPDATE) h
         WHERE e.lab_host_id = $1 AND e.status IN ('running', 'error') AND h.up_at < now() - $2",
    );
    update.bind(host).bind(OUTAGE).execute(connection).await?;
    Ok(())
}

impl Store {
    pub async fn record_activity(&self, id: Uuid) -> Result<()> {
        in_time(async {
            let mut locked = self.lock_live(id).await?;
            restart_clock(&mut locked.tx, id).await?;
            Ok(locked.tx.commit().await?)
        })
        .await
    }

    /// Idleness destroys nothing for `duration` from now. It never shortens an earlier extension.
    pub async fn extend(&self, id: Uuid, duration: Duration, actor: &str) -> Result<()> {
        in_time(async {
            let mut locked = self.lock_live(id).await?;
            let update = sqlx::query_scalar(
                "UPDATE environments SET extended_until = GREATEST(extended_until, now() + make_interval(secs => $2))
                 WHERE environment_id = $1 RETURNING jsonb_build_object('until', extended_until)",
            );
            let detail = update.bind(id).bind(duration.as_secs_f64()).fetch_one(&mut *locked.tx).await?;
            locked.event("extended", actor, detail);
            locked.commit().await
        })
        .await
    }

    /// Brings live environments in line with their templates' idle settings.
    pub async fn adopt_idle_rules(&self, policy: &Policy) -> Result<()> {
        let seconds =
            |duration: Option<Duration>| duration.map(|d| format!("{}s", d.as_secs_f64()));
        let rules = policy.templates.iter().map(|(name, template)| {
            json!({
                "template": name,
                "idle_after": seconds(Some(template.idle.idle_after)),
                "abandoned_after": seconds(template.idle.abandoned_after),
                "max_lifetime": seconds(template.idle.max_lifetime),
            })
        });
        let update = sqlx::query(
            "UPDATE environments e
             SET idle_after = t.idle_after, abandoned_after = t.abandoned_after, max_lifetime = t.max_lifetime
             FROM jsonb_to_recordset($1)
               AS t (template text, idle_after interval, abandoned_after interval, max_lifetime interval)
             WHERE e.template = t.template AND e.status <> 'destroyed'
               AND (e.idle_after, e.abandoned_after, e.max_lifetime)
                   IS DISTINCT FROM (t.idle_after, t.abandoned_after, t.max_lifetime)",
        );
        one(update.bind(Json(rules.collect::<Vec<_>>())).execute(&self.pool)).await.map(drop)
    }

    /// One warning for each spell of idleness.
    pub async fn warn_idle(&self) -> Result<()> {
        let warn = sqlx::query(
            "WITH warned AS (
               UPDATE environments e SET idle_warned = true FROM host_status h
               WHERE h.lab_host_id = e.lab_host_id AND h.up_at >= now() - $1
                 AND e.status = 'running' AND NOT e.idle_warned
                 AND COALESCE(e.last_active_at, e.created_at) + e.outage + e.idle_after <= now()
               RETURNING e.environment_id, e.destroy_at)
             INSERT INTO environment_events (environment_id, event_type, actor, detail)
             SELECT environment_id, 'idle_warning', $2, jsonb_build_object('destroy_at', destroy_at)
             FROM warned",
        );
        one(warn.bind(OUTAGE).bind(REAPER).execute(&self.pool)).await.map(drop)
    }

    pub async fn overdue(&self) -> Result<Vec<Uuid>> {
        let query = sqlx::query_scalar(
            "SELECT environment_id FROM environments e JOIN host_status h USING (lab_host_id)
             WHERE e.status <> 'destroyed' AND e.destroy_at <= now() AND h.up_at >= now() - $1",
        );
        one(query.bind(OUTAGE).fetch_all(&self.pool)).await
    }

    /// Looks again under the row's lock, so that activity which came first wins.
    pub async fn reap(&self, id: Uuid) -> Result<()> {
        in_time(async {
            let mut locked = self.lock(id).await?;
            let why = sqlx::query_scalar(
                "SELECT CASE WHEN c.ends_at IS NOT NULL THEN 'cohort_ended'
                             WHEN e.created_at + max_lifetime <= now() THEN 'reaped_max_lifetime'
                             ELSE 'reaped_idle' END
                 FROM environments e LEFT JOIN cohorts c ON c.name = e.cohort
                 WHERE environment_id = $1 AND destroy_at <= now()",
            );
            let why: Option<String> = why.bind(id).fetch_optional(&mut *locked.tx).await?;
            let Some(event) = why else { return Ok(()) };
            locked.remove_lab(false).await?;
            locked.step(Step { event: &event, to: Status::Destroying }, REAPER, json!({}));
            locked.commit().await
        })
        .await
    }

    pub async fn forget_old_records(&self) -> Result<()> {
        let delete = sqlx::query(
            "WITH keys AS (DELETE FROM idempotency_keys WHERE created_at < now() - INTERVAL '7 days')
             DELETE FROM egress_refusals WHERE last_at < now() - INTERVAL '7 days'",
        );
        one(delete.execute(&self.pool)).await.map(drop)
    }
}
