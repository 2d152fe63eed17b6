//! What monitoring asks of the database.

use rootnode_api::ErrorCode;

use super::handle::{Store, one};
use crate::error::Result;

pub struct Count {
    pub status: String,
    pub environments: i64,
    pub degraded: i64,
    pub unsaved: i64,
}

impl Store {
    /// A row for each status but `destroyed`, even one that no environment is in.
    pub async fn stats(&self) -> Result<Vec<Count>> {
        let query = sqlx::query_as!(
            Count,
            r#"SELECT status::text AS "status!", COALESCE(environments, 0) AS "environments!",
                      COALESCE(degraded, 0) AS "degraded!", COALESCE(unsaved, 0) AS "unsaved!"
               FROM unnest(enum_range(NULL::environment_status)) AS status
               LEFT JOIN (SELECT status, count(*) AS environments,
                                 count(*) FILTER (WHERE health = 'degraded') AS degraded,
                                 count(*) FILTER (WHERE error_code = $1) AS unsaved
                          FROM environments WHERE status <> 'destroyed' GROUP BY status) live USING (status)
               WHERE status <> 'destroyed'"#,
            ErrorCode::SaveFailed.to_string()
        );
        one(query.fetch_all(self.pool())).await
    }
}
