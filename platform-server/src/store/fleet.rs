//! What an operator does to a host: state, enable, disable, drain, remove and write off.

use rootnode_proto::{code, labhost::Phase};
use serde_json::json;
use uuid::Uuid;

use super::{Error, Result, Store, in_time, one, room};
use crate::{
    config::SeededHost,
    lifecycle::Goal,
    placement::Host,
    report::{Facts, Failure},
};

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
        in_time(async {
            let mut tx = self.pool.begin().await?;
            // So that no lab is placed on it between the look and the removal.
            if let Some(refusal) = room::lock(&mut tx, Some(id)).await?.first().and_then(objection)
            {
                return Err(refusal);
            }
            let remove = sqlx::query(
                "WITH forgotten AS (DELETE FROM orphans WHERE lab_host_id = $1)
                 UPDATE lab_hosts SET enabled = false, removed_at = COALESCE(removed_at, now())
                 WHERE lab_host_id = $1",
            );
            if remove.bind(id).execute(&mut *tx).await?.rows_affected() == 0 {
                return Err(Error::NoSuchHost);
            }
            Ok(tx.commit().await?)
        })
        .await
    }

    /// Gives up the labs of a removed host, which will never confirm that they are gone.
    pub async fn write_off_labs(&self, host: &str, actor: &str) -> Result<()> {
        // Warm labs first. That waits for any claim under way, whose lab the next statement sees.
        let warm = sqlx::query(
            "UPDATE labs SET goal = 'absent', released_at = now()
             WHERE lab_host_id = $1 AND released_at IS NULL AND environment_id IS NULL",
        );
        one(warm.bind(host).execute(&self.pool)).await?;
        let owners = sqlx::query_scalar(
            "SELECT DISTINCT environment_id FROM labs WHERE lab_host_id = $1 AND released_at IS NULL",
        );
        for id in one(owners.bind(host).fetch_all(&self.pool)).await? {
            in_time(self.write_off_environment(id, host, actor)).await?;
        }
        Ok(())
    }

    async fn write_off_environment(&self, id: Uuid, host: &str, actor: &str) -> Result<()> {
        let mut locked = self.lock(id).await?;
        locked.event("host_written_off", actor, json!({ "lab_host_id": host }));
        if locked.lab.lab_host_id == host && !locked.lab.released {
            if locked.lab.goal != Goal::Absent {
                let detail = format!("the lab's host, {host}, was written off");
                locked.fail(&Failure { code: code::LAB_LOST.into(), detail }).await?;
                locked.want(Goal::Absent).await?;
            }
            locked.lab.write_seen(&mut locked.tx, Phase::Absent, &Facts::default()).await?;
        }
        let earlier = sqlx::query(
            "UPDATE labs SET goal = 'absent', saving = false, released_at = now()
             WHERE environment_id = $1 AND lab_host_id = $2 AND released_at IS NULL",
        );
        earlier.bind(id).bind(host).execute(&mut *locked.tx).await?;
        locked.commit().await
    }
}
