//! What monitoring asks of the database.

use super::{Result, Store, one};

#[derive(sqlx::FromRow)]
pub struct Count {
    pub status: String,
    pub environments: i64,
    pub degraded: i64,
    pub unsaved: i64,
}

impl Store {
    /// Needs no grant, so the gateway's role may ask it too.
    pub async fn ping(&self) -> Result<()> {
        one(sqlx::query("SELECT").execute(&self.pool)).await.map(drop)
    }

    /// A row for each status but `destroyed`, even one that no environment is in.
    pub async fn stats(&self) -> Result<Vec<Count>> {
        let query = sqlx::query_as(
            "SELECT status::text, COALESCE(environments, 0) AS environments,
                    COALESCE(degraded, 0) AS degraded, COALESCE(unsaved, 0) AS unsaved
             FROM unnest(enum_range(NULL::environment_status)) AS status
             LEFT JOIN (SELECT status, count(*) AS environments,
                               count(*) FILTER (WHERE health = 'degraded') AS degraded,
                               count(*) FILTER (WHERE error_code = $1) AS unsaved
                        FROM environments WHERE status <> 'destroyed' GROUP BY status) live USING (status)
             WHERE status <> 'destroyed'",
        );
        one(query.bind(rootnode_proto::code::SAVE_FAILED).fetch_all(&self.pool)).await
    }
}
