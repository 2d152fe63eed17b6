//! What an operator does to a host: state, enable, disable, drain and remove.

use super::{Error, Result, Store, one, with_deadline};
use crate::{config::SeededHost, placement::Host};

impl Store {
    /// Adds hosts, or changes what is stated of them.
    pub async fn seed_hosts(&self, hosts: &[SeededHost]) -> Result<()> {
        for host in hosts {
            let upsert = sqlx::query(
                "INSERT INTO lab_hosts AS h (lab_host_id, display_name, endpoint, tls_ca_path, tls_cert_path,
                                             tls_key_path, enabled, memory_mb, cpus, max_labs)
                 VALUES ($1, COALESCE($2, $1), $3, $4, $5, $6, COALESCE($7, true), $8, $9, $10)
                 ON CONFLICT (lab_host_id) DO UPDATE SET display_name = COALESCE($2, h.display_name),
                   endpoint = $3, tls_ca_path = $4, tls_cert_path = $5, tls_key_path = $6,
                   enabled = COALESCE($7, h.enabled) AND NOT h.draining, memory_mb = COALESCE($8, h.memory_mb),
                   cpus = COALESCE($9, h.cpus), max_labs = COALESCE($10, h.max_labs)
                 WHERE h.removed_at IS NULL",
            )
            .bind(host.lab_host_id.as_str())
            .bind(&host.display_name)
            .bind(host.endpoint.to_string())
            .bind(host.tls_ca_path.to_string_lossy())
            .bind(host.tls_cert_path.to_string_lossy())
            .bind(host.tls_key_path.to_string_lossy())
            .bind(host.enabled)
            .bind(host.memory_mb.map(i64::from))
            .bind(host.cpus.map(i32::from))
            .bind(host.max_labs.map(i32::from));
            if one(upsert.execute(&self.pool)).await?.rows_affected() == 0 {
                return Err(Error::HostRemoved(host.lab_host_id.to_string()));
            }
        }
        Ok(())
    }

    pub async fn switch_host(&self, id: &str, enabled: bool, draining: bool) -> Result<()> {
        let update = sqlx::query(
            "UPDATE lab_hosts SET enabled = $2, draining = $3 WHERE lab_host_id = $1 AND removed_at IS NULL",
        );
        one(update.bind(id).bind(enabled).bind(draining).execute(&self.pool)).await.map(drop)
    }

    /// Ends all trust in a host, if `objection` has none. Removing it again does nothing.
    pub async fn remove_host(
        &self,
        id: &str,
        objection: impl FnOnce(&Host) -> Option<Error>,
    ) -> Result<()> {
        with_deadline(async {
            let mut tx = self.begin().await?;
            // So that no lab is placed on it between the look and the removal.
            if let Some(refusal) = tx.lock_room(Some(id)).await?.first().and_then(objection) {
                return Err(refusal);
            }
            let remove = sqlx::query(
                "WITH forgotten AS (DELETE FROM orphans WHERE lab_host_id = $1)
                 UPDATE lab_hosts SET enabled = false, removed_at = COALESCE(removed_at, now())
                 WHERE lab_host_id = $1",
            );
            if remove.bind(id).execute(tx.sql()).await?.rows_affected() == 0 {
                return Err(Error::NoSuchHost);
            }
            tx.commit().await
        })
        .await
    }
}
