//! What a gateway asks of PostgreSQL under its own role, and what the server writes for it.

use serde_json::json;
use sqlx::types::Json;
use uuid::Uuid;

use super::{Result, Store, environment_tx::routing_token, one, with_deadline};
use crate::{
    config::{GatewayUrl, Policy},
    domain::Status,
    hosts::agent::Address,
};

/// Where an environment's requests go, who may send them, and which of them are activity.
#[derive(sqlx::FromRow)]
pub struct Route {
    pub environment_id: Uuid,
    pub status: Status,
    pub token_digest: Vec<u8>,
    pub cookie_digest: Vec<u8>,
    pub lab_id: String,
    #[sqlx(flatten)]
    pub host: Address,
    pub health_path: String,
    pub ignore_activity: Vec<String>,
    /// The shortest idleness that has a consequence.
    pub idle_seconds: Option<f64>,
}

/// The gateway's side.
impl Store {
    pub async fn routes(&self, ids: &[Uuid]) -> Result<Vec<Route>> {
        // A gateway dials with a certificate of its own.
        let query = sqlx::query_as(
            "SELECT *, NULL AS tls_ca_path, NULL AS tls_cert_path, NULL AS tls_key_path
             FROM gateway_routes($1)",
        );
        one(query.bind(ids).fetch_all(&self.pool)).await
    }

    /// Makes a ticket good for the environment that has this token.
    pub async fn issue_ticket(&self, token: &str, digest: &[u8]) -> Result<Option<(Uuid, Status)>> {
        let query = sqlx::query_as("SELECT * FROM gateway_issue_ticket($1, $2)");
        one(query.bind(token).bind(digest).fetch_optional(&self.pool)).await
    }

    /// Uses a ticket up, and returns the cookie that it is worth.
    pub async fn redeem_ticket(&self, id: Uuid, ticket: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT gateway_redeem_ticket($1, $2)");
        one(query.bind(id).bind(ticket).fetch_one(&self.pool)).await
    }

    /// Restarts idle clocks, and says which. It passes over a row that is locked.
    pub async fn record_activity_of(&self, ids: &[Uuid]) -> Result<Vec<Uuid>> {
        let query = sqlx::query_scalar("SELECT gateway_record_activity($1)");
        one(query.bind(ids).fetch_all(&self.pool)).await
    }

    pub async fn can_read_tokens(&self) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT has_column_privilege('environments', 'routing_token', 'SELECT')",
        );
        one(query.fetch_one(&self.pool)).await
    }
}

/// The server's side.
impl Store {
    /// Environments read from this store have a `url` on that gateway.
    pub fn linking_to(self, gateway: Option<GatewayUrl>) -> Self {
        Self { gateway, ..self }
    }

    pub async fn rotate_token(&self, id: Uuid, actor: &str) -> Result<()> {
        with_deadline(async {
            let mut env = self.lock_live(id).await?;
            sqlx::query("UPDATE environments SET routing_token = $2 WHERE environment_id = $1")
                .bind(id)
                .bind(routing_token())
                .execute(env.tx.sql())
                .await?;
            env.event("token_rotated", actor, json!({}));
            env.commit().await
        })
        .await
    }

    /// A template that has left the policy keeps its paths, since its environments may live on.
    pub async fn adopt_ignored_activity(&self, policy: &Policy) -> Result<()> {
        let templates = policy.templates.iter();
        let rows = templates.map(|(name, t)| json!({ "name": name, "paths": t.ignore_activity }));
        let upsert = sqlx::query(
            "INSERT INTO ignored_activity AS i
             SELECT * FROM jsonb_to_recordset($1) AS t (name text, paths text[])
             ON CONFLICT (template) DO UPDATE SET paths = excluded.paths WHERE i.paths <> excluded.paths",
        );
        one(upsert.bind(Json(rows.collect::<Vec<_>>())).execute(&self.pool)).await.map(drop)
    }

    pub async fn forget_expired_tickets(&self) -> Result<()> {
        let delete = sqlx::query("DELETE FROM tickets WHERE expires_at < now()");
        one(delete.execute(&self.pool)).await.map(drop)
    }
}
