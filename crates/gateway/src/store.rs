//! All that a gateway asks of PostgreSQL. Its role may call these functions, and read no table.

use rootnode_api::Status;
use rootnode_platform::{Database, with_deadline};
use uuid::Uuid;

/// Where an environment's requests go, who may send them, and which of them are activity.
pub struct Route {
    pub environment_id: Uuid,
    pub status: Status,
    pub token_digest: Vec<u8>,
    pub cookie_digest: Vec<u8>,
    pub lab_id: String,
    pub lab_host_id: String,
    pub endpoint: String,
    pub health_path: String,
    pub ignore_activity: Vec<String>,
    /// The shortest idleness that has a consequence.
    pub idle_seconds: Option<f64>,
}

#[derive(Clone)]
pub struct Store {
    pub database: Database,
}

impl Store {
    pub async fn routes(&self, ids: &[Uuid]) -> sqlx::Result<Vec<Route>> {
        let query = sqlx::query_as!(
            Route,
            r#"SELECT environment_id AS "environment_id!", status AS "status!: _",
                      token_digest AS "token_digest!", cookie_digest AS "cookie_digest!", lab_id AS "lab_id!",
                      lab_host_id AS "lab_host_id!", endpoint AS "endpoint!", health_path AS "health_path!",
                      ignore_activity AS "ignore_activity!", idle_seconds
               FROM gateway_routes($1)"#,
            ids
        );
        with_deadline(query.fetch_all(&self.database.pool)).await
    }

    /// Makes a login code good for the environment that has this token.
    pub async fn issue_login_code(
        &self,
        token: &str,
        digest: &[u8],
    ) -> sqlx::Result<Option<(Uuid, Status)>> {
        let query = sqlx::query!(
            r#"SELECT environment_id AS "id!", status AS "status!: Status" FROM gateway_issue_ticket($1, $2)"#,
            token,
            digest
        );
        with_deadline(query.map(|row| (row.id, row.status)).fetch_optional(&self.database.pool))
            .await
    }

    /// Uses a login code up, and returns the cookie that it is worth.
    pub async fn redeem_login_code(&self, id: Uuid, code: &str) -> sqlx::Result<Option<String>> {
        let query = sqlx::query_scalar!("SELECT gateway_redeem_ticket($1, $2)", id, code);
        with_deadline(query.fetch_one(&self.database.pool)).await
    }

    /// Restarts idle clocks, and says which. It passes over a row that is locked.
    pub async fn record_activity_of(&self, ids: &[Uuid]) -> sqlx::Result<Vec<Uuid>> {
        let query = sqlx::query_scalar!(r#"SELECT gateway_record_activity($1) AS "id!""#, ids);
        with_deadline(query.fetch_all(&self.database.pool)).await
    }

    /// An empty batch says that a gateway is up.
    pub async fn heartbeat(&self) -> sqlx::Result<()> {
        self.record_activity_of(&[]).await.map(drop)
    }

    pub async fn can_read_tokens(&self) -> sqlx::Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT has_column_privilege('environments', 'routing_token', 'SELECT') AS "can!""#
        );
        with_deadline(query.fetch_one(&self.database.pool)).await
    }

    pub async fn can_renew(&self) -> sqlx::Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT has_function_privilege('gateway_renew(bytea, bytea, bytea)', 'EXECUTE') AS "can!""#
        );
        with_deadline(query.fetch_one(&self.database.pool)).await
    }
}
