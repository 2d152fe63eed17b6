//! Lab hosts: how each is reached, and what was last heard of it.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use rootnode_platform::text::line;
use rootnode_proto::labhost::{HostInfo, LabSpec};
use sqlx::PgExecutor;
use uuid::Uuid;

use super::{
    handle::{Store, one, with_deadline},
    tx::Tx,
};
use crate::{
    domain::watch::{OUTAGE, Watch},
    error::{Error, Result},
    hosts::Address,
};

/// No host is believed to have more.
const MAX_LABS: u32 = 2000;
const MAX_MILLI_CPUS: u32 = 4_096_000;

/// A host's `Address` for each row of `lab_hosts` that a condition picks.
macro_rules! select_addresses {
    ($condition:literal $(, $argument:expr)*) => {
        sqlx::query_as!(
            Address,
            "SELECT lab_host_id, endpoint, tls_ca_path, tls_cert_path, tls_key_path FROM lab_hosts WHERE " + $condition,
            $($argument),*
        )
    };
}

pub(super) use select_addresses;

/// Without `watched_at`, it writes nothing, and returns false, if there is an outage to account for.
///
/// The memory and cores that a host first offers stand as stated, so that a student who later owns it
/// cannot draw the class there.
async fn write_info(
    executor: impl PgExecutor<'_>,
    host: &str,
    info: &HostInfo,
    uses_gateway: bool,
    watched_at: Option<DateTime<Utc>>,
) -> Result<bool> {
    let update = sqlx::query!(
        "WITH pinned AS (
           UPDATE lab_hosts SET memory_mb = COALESCE(memory_mb, $5), cpus = COALESCE(cpus, $6::bigint / 1000.0)
           WHERE lab_host_id = $1 AND (memory_mb IS NULL OR cpus IS NULL))
         UPDATE host_status SET up_at = CASE WHEN $2 THEN now() ELSE up_at END, problem = $3,
           agent_version = $4, memory_mb = $5, milli_cpus = $6, subnets = $7, start_slots = $8,
           free_disk_mb = $9, cluster_start_slots = $10, spec_version = $11,
           remaps_users = CASE WHEN $2 THEN $12 ELSE remaps_users END,
           watched_at = COALESCE($13, CASE WHEN $2 THEN now() ELSE watched_at END)
         WHERE lab_host_id = $1 AND ($13::timestamptz IS NOT NULL OR
           LEAST(up_at, watched_at, (SELECT up_at FROM gateway_status WHERE $14)) >= now() - $15::interval)",
        host,
        info.docker_answers,
        line(&info.problem),
        line(&info.agent_version),
        i64::from(info.memory_mb),
        i64::from(info.milli_cpus.min(MAX_MILLI_CPUS)),
        i64::from(info.subnets.min(MAX_LABS)),
        i64::from(info.start_slots.min(MAX_LABS)),
        i64::from(info.free_disk_mb),
        i64::from(info.cluster_start_slots.min(MAX_LABS)),
        i64::from(info.spec_version.max(LabSpec::FIRST_VERSION)),
        info.remaps_users,
        watched_at,
        uses_gateway,
        OUTAGE as _
    );
    Ok(update.execute(executor).await?.rows_affected() > 0)
}

/// One host's or all.
async fn watches(
    executor: impl PgExecutor<'_>,
    only: Option<&str>,
    uses_gateway: bool,
) -> Result<HashMap<String, Watch>> {
    let query = sqlx::query!(
        r#"SELECT lab_host_id, up_at, watched_at, now() AS "now!",
                  NOT pg_try_advisory_xact_lock_shared(compared_lock(lab_host_id)) AS "compared!",
                  (SELECT up_at FROM gateway_status WHERE $2) AS gateway_up_at
           FROM host_status WHERE $1::text IS NULL OR lab_host_id = $1"#,
        only,
        uses_gateway
    );
    let query = query.map(|row| {
        let (now, watched_at, gateway_up_at) = (row.now, row.watched_at, row.gateway_up_at);
        (
            row.lab_host_id,
            Watch { now, host_up_at: row.up_at, compared: row.compared, gateway_up_at, watched_at },
        )
    });
    Ok(query.fetch_all(executor).await?.into_iter().collect())
}

impl Store {
    pub async fn host_addresses(&self) -> Result<Vec<Address>> {
        one(select_addresses!("removed_at IS NULL").fetch_all(self.pool())).await
    }

    /// The environment's current lab, and how to reach its host.
    pub async fn lab_address(&self, environment: Uuid) -> Result<(String, Address)> {
        let query = sqlx::query!(
            "SELECT e.lab_id, h.lab_host_id, h.endpoint, h.tls_ca_path, h.tls_cert_path, h.tls_key_path
             FROM environments e JOIN lab_hosts h USING (lab_host_id) WHERE e.environment_id = $1",
            environment
        );
        let row = one(query.fetch_optional(self.pool())).await?.ok_or(Error::NotFound)?;
        let address = Address {
            lab_host_id: row.lab_host_id,
            endpoint: row.endpoint,
            tls_ca_path: row.tls_ca_path,
            tls_cert_path: row.tls_cert_path,
            tls_key_path: row.tls_key_path,
        };
        Ok((row.lab_id, address))
    }

    /// Writes what a host says of itself in one statement. False, with nothing written, in or after an
    /// outage.
    pub async fn write_info_unless_outage(&self, host: &str, info: &HostInfo) -> Result<bool> {
        with_deadline(write_info(self.pool(), host, info, self.gateway.is_some(), None)).await
    }

    pub async fn lock_watch(&self, host: &str) -> Result<(Tx, Watch)> {
        let mut tx = self.begin().await?;
        let lock = sqlx::query!(
            "INSERT INTO host_status (lab_host_id) VALUES ($1)
             ON CONFLICT (lab_host_id) DO UPDATE SET up_at = host_status.up_at",
            host
        );
        lock.execute(tx.sql()).await?;
        let watch = watches(tx.sql(), Some(host), self.gateway.is_some()).await?.remove(host);
        Ok((tx, watch.ok_or(Error::NoSuchHost)?))
    }

    pub async fn watches(&self) -> Result<HashMap<String, Watch>> {
        with_deadline(watches(self.pool(), None, self.gateway.is_some())).await
    }

    pub async fn note_images(
        &self,
        host: &str,
        present: &[&str],
        problem: Option<String>,
    ) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE host_status SET images = $2, image_problem = $3 WHERE lab_host_id = $1",
            host,
            present as _,
            problem
        );
        one(update.execute(self.pool())).await.map(drop)
    }

    pub async fn unreachable(&self, host: &str, problem: &str) -> Result<()> {
        let upsert = sqlx::query!(
            "INSERT INTO host_status (lab_host_id, problem) VALUES ($1, $2)
             ON CONFLICT (lab_host_id) DO UPDATE SET problem = $2",
            host,
            problem
        );
        one(upsert.execute(self.pool())).await.map(drop)
    }

    pub async fn count_firewall_repair(&self, host: &str) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE host_status SET firewall_repairs = firewall_repairs + 1, last_firewall_repair_at = now()
             WHERE lab_host_id = $1",
            host
        );
        one(update.execute(self.pool())).await.map(drop)
    }
}

impl Tx {
    pub async fn write_info(
        &mut self,
        host: &str,
        info: &HostInfo,
        watched_at: DateTime<Utc>,
    ) -> Result<()> {
        write_info(self.sql(), host, info, false, Some(watched_at)).await.map(drop)
    }
}
