//! What labs were refused by the proxy and the resolver, counted by host and reason.

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::types::Json;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Result, Store, one, with_deadline};
use crate::hosts::report::Refusal;

/// An environment keeps its most recent ones. A student can ask for any number of names.
const MAX_PER_ENVIRONMENT: i64 = 200;
const MAX_IN_FLEET_VIEW: i64 = 1000;

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct RefusalCount {
    /// The name that the lab asked for. A student chose this text.
    host: String,
    reason: String,
    count: i64,
    last_at: DateTime<Utc>,
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct FleetRefusal {
    #[serde(flatten)]
    #[sqlx(flatten)]
    total: RefusalCount,
    /// How many environments were refused this.
    environments: i64,
}

impl Store {
    pub async fn count_refusals(&self, host: &str, refusals: &[Refusal]) -> Result<()> {
        with_deadline(async {
            let mut tx = self.pool.begin().await?;
            let touched: Vec<Uuid> = sqlx::query_scalar(
                "INSERT INTO egress_refusals AS old
                 SELECT l.environment_id, r.host, r.reason, sum(r.count), max(r.last_at)
                 FROM jsonb_to_recordset($2)
                        AS r (lab_id text, host text, reason text, count bigint, last_at timestamptz)
                 JOIN labs l USING (lab_id)
                 WHERE l.lab_host_id = $1 AND l.released_at IS NULL AND l.environment_id IS NOT NULL
                 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
                 ON CONFLICT (environment_id, host, reason) DO UPDATE
                 SET count = old.count + EXCLUDED.count, last_at = GREATEST(old.last_at, EXCLUDED.last_at)
                 RETURNING environment_id",
            )
            .bind(host)
            .bind(Json(refusals))
            .fetch_all(&mut *tx)
            .await?;
            sqlx::query(
                "DELETE FROM egress_refusals WHERE (environment_id, host, reason) IN (
                   SELECT environment_id, host, reason FROM (
                     SELECT *, row_number() OVER (PARTITION BY environment_id ORDER BY last_at DESC) AS age
                     FROM egress_refusals WHERE environment_id = ANY($1)
                   ) AS ranked WHERE age > $2)",
            )
            .bind(touched)
            .bind(MAX_PER_ENVIRONMENT)
            .execute(&mut *tx)
            .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    pub async fn refusals(&self, environment: Uuid) -> Result<Vec<RefusalCount>> {
        self.environment(environment).await?;
        let query = sqlx::query_as(
            "SELECT * FROM egress_refusals WHERE environment_id = $1 ORDER BY last_at DESC, host",
        );
        one(query.bind(environment).fetch_all(&self.pool)).await
    }

    /// What most environments met comes first, so one noisy lab cannot bury a class's problem.
    pub async fn fleet_refusals(&self) -> Result<Vec<FleetRefusal>> {
        let query = sqlx::query_as(
            "SELECT host, reason, sum(count)::bigint AS count, max(last_at) AS last_at,
                    count(*) AS environments
             FROM egress_refusals GROUP BY host, reason
             ORDER BY environments DESC, last_at DESC, host LIMIT $1",
        );
        one(query.bind(MAX_IN_FLEET_VIEW).fetch_all(&self.pool)).await
    }
}
