//! Named API keys. Only a secret's digest ever comes here.

use std::time::Duration;

use rootnode_api::{Key, Role};
use rootnode_platform::Notification;
use sqlx::PgExecutor;

use super::{
    handle::{Store, one, with_deadline},
    tx::Tx,
};
use crate::error::Result;

pub struct KeySecret {
    pub name: String,
    pub role: Role,
    pub digest: Vec<u8>,
    /// By the database's clock, so that every server ends it at the same time.
    pub seconds_left: Option<f64>,
}

async fn read(executor: impl PgExecutor<'_>, name: Option<&str>) -> Result<Vec<Key>> {
    let query = sqlx::query_as!(
        Key,
        r#"SELECT k.name, role AS "role: Role", k.created_at, max(s.created_at) AS "issued_at!",
                  max(expires_at) FILTER (WHERE expires_at > now()) AS overlap_ends_at
           FROM api_keys k JOIN api_key_secrets s USING (name)
           WHERE $1::text IS NULL OR name = $1 GROUP BY k.name ORDER BY k.name"#,
        name
    );
    Ok(query.fetch_all(executor).await?)
}

async fn issue(mut tx: Tx, name: &str, digest: &[u8]) -> Result<Option<Key>> {
    let insert =
        sqlx::query!("INSERT INTO api_key_secrets (name, digest) VALUES ($1, $2)", name, digest);
    insert.execute(tx.sql()).await?;
    let key = read(tx.sql(), Some(name)).await?.pop();
    tx.notify(Notification::Keys);
    tx.commit().await.map(|()| key)
}

impl Store {
    pub async fn keys(&self) -> Result<Vec<Key>> {
        with_deadline(read(self.pool(), None)).await
    }

    /// Every secret that works now.
    pub async fn key_secrets(&self) -> Result<Vec<KeySecret>> {
        let query = sqlx::query_as!(
            KeySecret,
            r#"SELECT k.name, role AS "role: Role", digest,
                      extract(epoch FROM expires_at - now())::float8 AS seconds_left
               FROM api_keys k JOIN api_key_secrets USING (name) WHERE expires_at IS NULL OR expires_at > now()"#
        );
        one(query.fetch_all(self.pool())).await
    }

    /// `None` when the name is taken.
    pub async fn create_key(&self, name: &str, role: Role, digest: &[u8]) -> Result<Option<Key>> {
        with_deadline(async {
            let mut tx = self.begin().await?;
            let insert = sqlx::query!(
                "INSERT INTO api_keys VALUES ($1, $2) ON CONFLICT DO NOTHING",
                name,
                role as Role
            );
            if insert.execute(tx.sql()).await?.rows_affected() == 0 {
                return Ok(None);
            }
            issue(tx, name, digest).await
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
            let mut tx = self.begin().await?;
            let lock = sqlx::query!("SELECT FROM api_keys WHERE name = $1 FOR UPDATE", name);
            if lock.fetch_optional(tx.sql()).await?.is_none() {
                return Ok(None);
            }
            let retire = sqlx::query!(
                "WITH ended AS (DELETE FROM api_key_secrets WHERE name = $1 AND expires_at <= now())
                 UPDATE api_key_secrets SET expires_at = LEAST(expires_at, now() + make_interval(secs => $2))
                 WHERE name = $1 AND (expires_at IS NULL OR expires_at > now())",
                name,
                overlap.as_secs_f64()
            );
            retire.execute(tx.sql()).await?;
            issue(tx, name, digest).await
        })
        .await
    }

    /// False when there is no such key.
    pub async fn revoke_key(&self, name: &str) -> Result<bool> {
        with_deadline(async {
            let mut tx = self.begin().await?;
            let delete = sqlx::query!("DELETE FROM api_keys WHERE name = $1", name);
            let existed = delete.execute(tx.sql()).await?.rows_affected() > 0;
            tx.notify(Notification::Keys);
            tx.commit().await.map(|()| existed)
        })
        .await
    }
}
