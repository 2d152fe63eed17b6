//! What labs were refused by the proxy and the resolver, counted by host and reason.

use rootnode_api::{FleetRefusal, RefusalCount};
use sqlx::types::Json;
use uuid::Uuid;

use super::handle::{Store, one, with_deadline};
use crate::{error::Result, hosts::report::Refusal};

/// An environment keeps its most recent ones. A student can ask for any number of names.
const MAX_PER_ENVIRONMENT: i64 = 200;
const MAX_IN_FLEET_VIEW: i64 = 1000;

impl Store {
    pub async fn count_refusals(&self, host: &str, refusals: &[Refusal]) -> Result<()> {
        with_deadline(async {
            let mut tx = self.pool().begin().await?;
            let touched = sqlx::query_scalar!(
                "INSERT INTO egress_refusals AS old
                 SELECT l.environment_id, r.host, r.reason, sum(r.count), max(r.last_at)
                 FROM jsonb_to_recordset($2)
                        AS r (lab_id text, host text, reason text, count bigint, last_at timestamptz)
                 JOIN labs l USING (lab_id)
                 WHERE l.lab_host_id = $1 AND l.released_at IS NULL AND l.environment_id IS NOT NULL
                 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
                 ON CONFLICT (environment_id, host, reason) DO UPDATE
                 SET count = old.count + EXCLUDED.count, last_at = GREATEST(old.last_at, EXCLUDED.last_at)
                 RETURNING environment_id", host, Json(refusals) as _)
            .fetch_all(&mut *tx)
            .await?;
            sqlx::query!(
                "DELETE FROM egress_refusals WHERE (environment_id, host, reason) IN (
                   SELECT environment_id, host, reason FROM (
                     SELECT *, row_number() OVER (PARTITION BY environment_id ORDER BY last_at DESC) AS age
                     FROM egress_refusals WHERE environment_id = ANY($1)
                   ) AS ranked WHERE age > $2)", &touched, MAX_PER_ENVIRONMENT)
            .execute(&mut *tx)
            .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    pub async fn refusals(&self, environment: Uuid) -> Result<Vec<RefusalCount>> {
        let query = sqlx::query_as!(
            RefusalCount,
            "SELECT host, reason, count, last_at FROM egress_refusals WHERE environment_id = $1
             ORDER BY last_at DESC, host",
            environment
        );
        one(query.fetch_all(self.pool())).await
    }

    /// What most environments met comes first, so one noisy lab cannot bury a class's problem.
    pub async fn fleet_refusals(&self) -> Result<Vec<FleetRefusal>> {
        let query = sqlx::query!(
            r#"SELECT host, reason, sum(count)::bigint AS "count!", max(last_at) AS "last_at!",
                      count(*) AS "environments!"
               FROM egress_refusals GROUP BY host, reason ORDER BY 5 DESC, 4 DESC, host LIMIT $1"#,
            MAX_IN_FLEET_VIEW
        );
        let query = query.map(|row| FleetRefusal {
            total: RefusalCount {
                host: row.host,
                reason: row.reason,
                count: row.count,
                last_at: row.last_at,
            },
            environments: row.environments,
        });
        one(query.fetch_all(self.pool())).await
    }

    pub async fn forget_old_refusals(&self) -> Result<()> {
        let delete =
            sqlx::query!("DELETE FROM egress_refusals WHERE last_at < now() - INTERVAL '7 days'");
        one(delete.execute(self.pool())).await.map(drop)
    }
}
