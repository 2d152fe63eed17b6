//! The idle clock and the reaper's work. A trigger derives `destroy_at` from what is written here.
//!
//! Nothing is warned or reaped on a host that has not just been heard from, and hearing from it
//! credits its outage first. So time in which a student could not have been seen never counts.

use std::time::Duration;

use serde_json::json;
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{EnvironmentTx, Result, Store, one, with_deadline};
use crate::{config::Policy, domain::Expiry};

pub const REAPER: &str = "reaper";
/// For a student whose work could not be saved to find and remove the cause.
const TIME_TO_TIDY_UP: Duration = Duration::from_secs(60 * 60);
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

impl EnvironmentTx {
    /// Why it is past its time, if it is.
    pub async fn expiry(&mut self) -> Result<Option<Expiry>> {
        let query = sqlx::query_as(
            "SELECT c.ends_at IS NOT NULL, e.created_at + max_lifetime <= now()
             FROM environments e LEFT JOIN cohorts c ON c.name = e.cohort
             WHERE environment_id = $1 AND destroy_at <= now() AND (spared_until IS NULL OR spared_until <= now())",
        );
        Ok(query.bind(self.id).fetch_optional(self.tx.sql()).await?.map(|row| match row {
            (true, _) => Expiry::CohortEnded,
            (false, Some(true)) => Expiry::MaxLifetime,
            _ => Expiry::Idle,
        }))
    }

    pub async fn postpone_expiry(&mut self) -> Result<()> {
        let update = sqlx::query(
            "UPDATE environments SET spared_until = now() + $2 WHERE environment_id = $1",
        );
        Ok(update.bind(self.id).bind(TIME_TO_TIDY_UP).execute(self.tx.sql()).await.map(drop)?)
    }
}

impl Store {
    pub async fn record_activity(&self, id: Uuid) -> Result<()> {
        with_deadline(async {
            let mut env = self.lock_live(id).await?;
            restart_clock(env.tx.sql(), id).await?;
            env.tx.commit().await
        })
        .await
    }

    /// Idleness destroys nothing for `duration` from now. It never shortens an earlier extension.
    pub async fn extend(&self, id: Uuid, duration: Duration, actor: &str) -> Result<()> {
        with_deadline(async {
            let mut env = self.lock_live(id).await?;
            let update = sqlx::query_scalar(
                "UPDATE environments SET extended_until = GREATEST(extended_until, now() + make_interval(secs => $2))
                 WHERE environment_id = $1 RETURNING jsonb_build_object('until', extended_until)",
            );
            let detail = update.bind(id).bind(duration.as_secs_f64()).fetch_one(env.tx.sql()).await?;
            env.event("extended", actor, detail);
            env.commit().await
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
             WHERE e.status <> 'destroyed' AND e.destroy_at <= now() AND h.up_at >= now() - $1
               AND (e.spared_until IS NULL OR e.spared_until <= now())",
        );
        one(query.bind(OUTAGE).fetch_all(&self.pool)).await
    }

    pub async fn forget_old_records(&self) -> Result<()> {
        let delete = sqlx::query(
            "WITH keys AS (DELETE FROM idempotency_keys WHERE created_at < now() - INTERVAL '7 days')
             DELETE FROM egress_refusals WHERE last_at < now() - INTERVAL '7 days'",
        );
        one(delete.execute(&self.pool)).await.map(drop)
    }
}
