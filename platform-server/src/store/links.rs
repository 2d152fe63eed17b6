//! What the server writes for gateways to read.

use rootnode_platform::secret;
use serde_json::{Value, json};

use super::{
    environment_tx::EnvironmentTx,
    handle::{Store, one},
};
use crate::{config::Policy, error::Result};

impl EnvironmentTx {
    pub async fn replace_token(&mut self) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE environments SET routing_token = $2 WHERE environment_id = $1",
            self.id,
            secret::random()
        );
        Ok(update.execute(self.tx.sql()).await.map(drop)?)
    }
}

impl Store {
    /// A template that has left the policy keeps its paths, since its environments may live on.
    pub async fn copy_ignored_activity(&self, policy: &Policy) -> Result<()> {
        let templates = policy.templates.iter();
        let rows = templates.map(|(name, t)| json!({ "name": name, "paths": t.ignore_activity }));
        let upsert = sqlx::query!(
            "INSERT INTO ignored_activity AS i
             SELECT * FROM jsonb_to_recordset($1) AS t (name text, paths text[])
             ON CONFLICT (template) DO UPDATE SET paths = excluded.paths WHERE i.paths <> excluded.paths",
            rows.collect::<Value>()
        );
        one(upsert.execute(self.pool())).await.map(drop)
    }

    pub async fn forget_expired_login_codes(&self) -> Result<()> {
        let delete = sqlx::query!("DELETE FROM tickets WHERE expires_at < now()");
        one(delete.execute(self.pool())).await.map(drop)
    }
}
