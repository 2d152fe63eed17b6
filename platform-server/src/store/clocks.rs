//! Environments' clocks, many at a time: for a cohort, a host or the reaper.

use std::time::Duration;

use chrono::{DateTime, Utc};
use rootnode_api::Status;
use serde_json::json;
use sqlx::postgres::types::PgInterval;
use uuid::Uuid;

use super::{
    handle::{Store, one},
    tx::Tx,
};
use crate::{config::Policy, domain::expiry::Clock, error::Result};

/// We store no interval of months, and none that is negative.
pub fn duration(interval: PgInterval) -> Duration {
    let microseconds = i64::from(interval.days) * 86_400_000_000 + interval.microseconds;
    Duration::from_micros(microseconds.try_into().unwrap_or_default())
}

/// The [`Clock`] in a row that has the columns of `environments`, given its cohort's end.
macro_rules! clock {
    ($row:ident, $cohort_end:expr) => {{
        use $crate::{
            domain::expiry::{Clock, IdleRules},
            store::clocks::duration,
        };
        Clock {
            rules: IdleRules {
                idle_after: $row.idle_after.map(duration).unwrap_or_default(),
                abandoned_after: $row.abandoned_after.map(duration),
                max_lifetime: $row.max_lifetime.map(duration),
            },
            created_at: $row.created_at,
            last_active_at: $row.last_active_at,
            outage: duration($row.outage),
            warned: $row.idle_warned,
            extended_until: $row.extended_until,
            spared_until: $row.spared_until,
            cohort_end: $cohort_end,
        }
    }};
}

pub(super) use clock;

macro_rules! select_clocks {
    ($condition:literal $(, $argument:expr)*) => {
        sqlx::query!(
            r#"SELECT environment_id, student_id, status AS "status: Status", lab_id, lab_host_id, cohort,
                      destroy_at, idle_after, abandoned_after, max_lifetime, created_at, last_active_at,
                      outage, idle_warned, extended_until, spared_until,
                      (SELECT ends_at FROM cohorts WHERE name = cohort) AS cohort_end
               FROM environments WHERE "# + $condition,
            $($argument),*
        )
        .map(|row| {
            let clock = clock!(row, row.cohort_end);
            ClockRecord {
                id: row.environment_id,
                student_id: row.student_id,
                status: row.status,
                lab_id: row.lab_id,
                lab_host_id: row.lab_host_id,
                stored: (clock, row.cohort.is_some(), row.destroy_at),
                cohort: row.cohort,
                clock,
            }
        })
    };
}

pub struct ClockRecord {
    pub id: Uuid,
    pub student_id: String,
    pub status: Status,
    pub lab_id: String,
    pub lab_host_id: String,
    /// May be taken away.
    pub cohort: Option<String>,
    pub clock: Clock,
    /// The clock, whether it is in a cohort, and `destroy_at`, as the row has them.
    stored: (Clock, bool, Option<DateTime<Utc>>),
}

impl ClockRecord {
    pub fn destroy_at(&self) -> Option<DateTime<Utc>> {
        self.clock.destroy_at(self.status)
    }

    pub fn differs_from_row(&self) -> bool {
        self.stored != (self.clock, self.cohort.is_some(), self.destroy_at())
    }

    /// A change since it was read has moved its end.
    pub fn has_moved(&self) -> bool {
        self.stored.0.destroy_at(self.status) != self.destroy_at()
    }
}

/// Each locks its rows in the same order, and then reads what their last holders committed.
impl Tx {
    pub async fn lock_clocks(&mut self, ids: &[Uuid]) -> Result<Vec<ClockRecord>> {
        let lock = sqlx::query_scalar!(
            "SELECT environment_id FROM environments WHERE environment_id IN (SELECT unnest($1::uuid[]))
             ORDER BY 1 FOR NO KEY UPDATE",
            ids
        );
        let ids = lock.fetch_all(self.sql()).await?;
        self.clocks(&ids).await
    }

    pub async fn lock_clocks_in_cohort(&mut self, cohort: &str) -> Result<Vec<ClockRecord>> {
        let lock = sqlx::query_scalar!(
            "SELECT environment_id FROM environments WHERE cohort = $1 AND status <> 'destroyed'
             ORDER BY 1 FOR NO KEY UPDATE",
            cohort
        );
        let ids = lock.fetch_all(self.sql()).await?;
        self.clocks(&ids).await
    }

    pub async fn lock_clocks_on_host(&mut self, host: &str) -> Result<Vec<ClockRecord>> {
        let lock = sqlx::query_scalar!(
            "SELECT environment_id FROM environments WHERE lab_host_id = $1 AND status <> 'destroyed'
             ORDER BY 1 FOR NO KEY UPDATE",
            host
        );
        let ids = lock.fetch_all(self.sql()).await?;
        self.clocks(&ids).await
    }

    async fn clocks(&mut self, ids: &[Uuid]) -> Result<Vec<ClockRecord>> {
        let query = select_clocks!("environment_id IN (SELECT unnest($1::uuid[]))", ids);
        Ok(query.fetch_all(self.sql()).await?)
    }

    /// Writes those that differ from their rows.
    pub async fn write_clocks(&mut self, records: &[ClockRecord]) -> Result<()> {
        let row = |record: &ClockRecord| {
            let Clock { last_active_at, outage, warned, extended_until, spared_until, .. } =
                record.clock;
            json!({
                "id": record.id, "cohort": record.cohort, "destroy_at": record.destroy_at(),
                "last_active_at": last_active_at, "outage": outage.as_secs_f64(), "warned": warned,
                "extended_until": extended_until, "spared_until": spared_until,
            })
        };
        let rows: Vec<_> =
            records.iter().filter(|record| record.differs_from_row()).map(row).collect();
        if rows.is_empty() {
            return Ok(());
        }
        let update = sqlx::query!(
            "UPDATE environments SET cohort = c.cohort, destroy_at = c.destroy_at,
               last_active_at = c.last_active_at, outage = make_interval(secs => c.outage), idle_warned = c.warned,
               extended_until = c.extended_until, spared_until = c.spared_until
             FROM jsonb_to_recordset($1) AS c (id uuid, cohort text, destroy_at timestamptz,
               last_active_at timestamptz, outage float8, warned bool, extended_until timestamptz,
               spared_until timestamptz)
             WHERE environment_id = c.id",
            serde_json::Value::from(rows)
        );
        Ok(update.execute(self.sql()).await.map(drop)?)
    }
}

impl Store {
    /// As a gateway does, so the reaper brings the `destroy_at` column up to date. False unless there is
    /// such an environment that is not ending.
    pub async fn record_activity(&self, id: Uuid) -> Result<bool> {
        let restart = sqlx::query!(
            "SELECT FROM (SELECT environment_id FROM environments
                          WHERE environment_id = $1 AND status NOT IN ('destroying', 'destroyed')
                          FOR NO KEY UPDATE) live, restart_clock(environment_id)",
            id
        );
        Ok(one(restart.fetch_optional(self.pool())).await?.is_some())
    }

    /// Of every environment that is not destroyed, and with no lock.
    pub async fn clocks(&self) -> Result<Vec<ClockRecord>> {
        one(select_clocks!("status <> 'destroyed'").fetch_all(self.pool())).await
    }

    /// Copies each template's idle settings to its live environments.
    pub async fn copy_idle_rules(&self, policy: &Policy) -> Result<()> {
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
        let update = sqlx::query!(
            "UPDATE environments e
             SET idle_after = t.idle_after, abandoned_after = t.abandoned_after, max_lifetime = t.max_lifetime
             FROM jsonb_to_recordset($1)
               AS t (template text, idle_after interval, abandoned_after interval, max_lifetime interval)
             WHERE e.template = t.template AND e.status <> 'destroyed'
               AND (e.idle_after, e.abandoned_after, e.max_lifetime)
                   IS DISTINCT FROM (t.idle_after, t.abandoned_after, t.max_lifetime)",
            rules.collect::<serde_json::Value>()
        );
        one(update.execute(self.pool())).await.map(drop)
    }
}
