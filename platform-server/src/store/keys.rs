//! Named API keys. Only a secret's digest ever comes here.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use utoipa::ToSchema;

use super::{Notification, Result, Store, notifications, one, with_deadline};

/// Each role may do all that the one before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, ToSchema, sqlx::Type,
)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "key_role", rename_all = "lowercase")]
pub enum Role {
    Read,
    Manage,
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Manage => "manage",
            Self::Admin => "admin",
        }
    }
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Key {
    name: String,
    role: Role,
    created_at: DateTime<Utc>,
    /// When its newest secret was made.
    issued_at: DateTime<Utc>,
    /// When the last of its earlier secrets stops working. Null if none works.
    overlap_ends_at: Option<DateTime<Utc>>,
}

#[derive(sqlx::FromRow)]
pub struct KeySecret {
    pub name: String,
    pub role: Role,
    pub digest: Vec<u8>,
    /// By the database's clock, so that every server ends it at the same time.
    pub seconds_left: Option<f64>,
}

async fn read(connection: &mut PgConnection, name: Option<&str>) -> Result<Vec<Key>> {
    let query = sqlx::query_as(
        "SELECT name, role, k.created_at, max(s.created_at) AS issued_at,
                max(expires_at) FILTER (WHERE expires_at > now()) AS overlap_ends_at
         FROM api_keys k JOIN api_key_secrets s USING (name)
         WHERE $1::text IS NULL OR name = $1 GROUP BY k.name ORDER BY name",
    );
    Ok(query.bind(name).fetch_all(connection).await?)
}

async fn issue(connection: &mut PgConnection, name: &str, digest: &[u8]) -> Result<Option<Key>> {
    let insert = sqlx::query("INSERT INTO api_key_secrets (name, digest) VALUES ($1, $2)");
    insert.bind(name).bind(digest).execute(&mut *connection).await?;
    notifications::send(connection, &[Notification::Keys]).await?;
    Ok(read(connection, Some(name)).await?.pop())
}

impl Store {
    pub async fn keys(&self) -> Result<Vec<Key>> {
        with_deadline(async { read(&mut *self.pool.acquire().await?, None).await }).await
    }

    /// Every secret that works now.
    pub async fn key_secrets(&self) -> Result<Vec<KeySecret>> {
        let query = sqlx::query_as(
            "SELECT name, role, digest, extract(epoch FROM expires_at - now())::float8 AS seconds_left
             FROM api_keys JOIN api_key_secrets USING (name) WHERE expires_at IS NULL OR expires_at > now()",
        );
        one(query.fetch_all(&self.pool)).await
    }

    /// `None` when the name is taken.
    pub async fn create_key(&self, name: &str, role: Role, digest: &[u8]) -> Result<Option<Key>> {
        with_deadline(async {
            let mut tx = self.pool.begin().await?;
            let insert = sqlx::query("INSERT INTO api_keys VALUES ($1, $2) ON CONFLICT DO NOTHING");
            if insert.bind(name).bind(role).execute(&mut *tx).await?.rows_affected() == 0 {
                return Ok(None);
            }
            let key = issue(&mut tx, name, digest).await?;
            tx.commit().await?;
            Ok(key)
        })
        .await
    }

    /// Adds a secret, and ends the earlier ones within `overlap`. `None` when there is no such key.
    pub async fn rotate_key(
        &self,
        name: &str,
        digest: &[u8],
        overlap: Duration,
    ) -> Result<Option<Key>> {
        with_deadline(async {
            let mut tx = self.pool.begin().await?;
            let lock = sqlx::query("SELECT FROM api_keys WHERE name = $1 FOR UPDATE");
            if lock.bind(name).fetch_optional(&mut *tx).await?.is_none() {
                return Ok(None);
            }
            let retire = sqlx::query(
                "WITH ended AS (DELETE FROM api_key_secrets WHERE name = $1 AND expires_at <= now())
                 UPDATE api_key_secrets SET expires_at = LEAST(expires_at, now() + make_interval(secs => $2))
                 WHERE name = $1 AND (expires_at IS NULL OR expires_at > now())",
            );
            retire.bind(name).bind(overlap.as_secs_f64()).execute(&mut *tx).await?;
            let key = issue(&mut tx, name, digest).await?;
            tx.commit().await?;
            Ok(key)
        })
        .await
    }

    /// False when there is no such key.
    pub async fn revoke_key(&self, name: &str) -> Result<bool> {
        with_deadline(async {
            let mut tx = self.pool.begin().await?;
            let delete = sqlx::query("DELETE FROM api_keys WHERE name = $1");
            let existed = delete.bind(name).execute(&mut *tx).await?.rows_affected() > 0;
            notifications::send(&mut tx, &[Notification::Keys]).await?;
            tx.commit().await?;
            Ok(existed)
        })
        .await
    }
}
