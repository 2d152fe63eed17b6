//! What an operator states of a host.

use super::{
    handle::{Store, one},
    tx::Tx,
};
use crate::{
    config::SeededHost,
    error::{Error, Result},
};

impl Store {
    /// Adds a host, or changes what is stated of it.
    pub async fn state_host(&self, host: &SeededHost) -> Result<()> {
        let [ca, certificate, key] = [&host.tls_ca_path, &host.tls_cert_path, &host.tls_key_path]
            .map(|p| p.to_string_lossy());
        let upsert = sqlx::query!(
            "INSERT INTO lab_hosts AS h (lab_host_id, display_name, endpoint, tls_ca_path, tls_cert_path,
                                         tls_key_path, enabled, memory_mb, cpus, max_labs)
             VALUES ($1, COALESCE($2, $1), $3, $4, $5, $6, COALESCE($7, true), $8, $9::int, $10)
             ON CONFLICT (lab_host_id) DO UPDATE SET display_name = COALESCE($2, h.display_name),
               endpoint = $3, tls_ca_path = $4, tls_cert_path = $5, tls_key_path = $6,
               enabled = COALESCE($7, h.enabled) AND NOT h.draining, memory_mb = COALESCE($8, h.memory_mb),
               cpus = COALESCE($9, h.cpus), max_labs = COALESCE($10, h.max_labs)
             WHERE h.removed_at IS NULL",
            host.lab_host_id.as_str(),
            host.display_name,
            host.endpoint.to_string(),
            &*ca,
            &*certificate,
            &*key,
            host.enabled,
            host.memory_mb.map(i64::from),
            host.cpus.map(i32::from),
            host.max_labs.map(i32::from)
        );
        if one(upsert.execute(self.pool())).await?.rows_affected() == 0 {
            return Err(Error::HostRemoved(host.lab_host_id.to_string()));
        }
        Ok(())
    }

    pub async fn switch_host(&self, id: &str, enabled: bool, draining: bool) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE lab_hosts SET enabled = $2, draining = $3 WHERE lab_host_id = $1 AND removed_at IS NULL",
            id,
            enabled,
            draining
        );
        one(update.execute(self.pool())).await.map(drop)
    }
}

impl Tx {
    /// Ends all trust in a host. Removing it again does nothing.
    pub async fn remove_host(&mut self, id: &str) -> Result<()> {
        let remove = sqlx::query!(
            "WITH forgotten AS (DELETE FROM orphans WHERE lab_host_id = $1)
             UPDATE lab_hosts SET enabled = false, removed_at = COALESCE(removed_at, now())
             WHERE lab_host_id = $1",
            id
        );
        if remove.execute(self.sql()).await?.rows_affected() == 0 {
            return Err(Error::NoSuchHost);
        }
        Ok(())
    }
}
