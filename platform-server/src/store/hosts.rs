//! Lab hosts: how each is reached, and what was last heard of it.

use rootnode_proto::labhost::HostInfo;
use uuid::Uuid;

use super::{Error, Result, SYSTEM, Store, idle, one, with_deadline};
use crate::hosts::{
    agent::Address,
    report::{self, Notice},
};

/// No host is believed to have more.
const MAX_LABS: u32 = 2000;
const MAX_MILLI_CPUS: u32 = 4_096_000;

impl Store {
    pub async fn host_addresses(&self) -> Result<Vec<Address>> {
        let query = sqlx::query_as("SELECT * FROM lab_hosts WHERE removed_at IS NULL");
        one(query.fetch_all(&self.pool)).await
    }

    /// The environment's current lab, and how to reach its host.
    pub async fn lab_address(&self, environment: Uuid) -> Result<(String, Address)> {
        #[derive(sqlx::FromRow)]
        struct Row {
            lab_id: String,
            #[sqlx(flatten)]
            address: Address,
        }
        let query = sqlx::query_as(
            "SELECT e.lab_id, h.* FROM environments e JOIN lab_hosts h USING (lab_host_id)
             WHERE e.environment_id = $1",
        );
        let row = one(query.bind(environment).fetch_optional(&self.pool)).await?;
        row.map(|Row { lab_id, address }| (lab_id, address)).ok_or(Error::NotFound)
    }

    /// The host spoke. The memory and cores that it first offers stand as stated, so that a student
    /// who later owns it cannot draw the class there. Any outage since it last spoke is credited
    /// before the reaper can see it up.
    pub async fn heard(&self, host: &str, info: &HostInfo) -> Result<()> {
        let write = |only_if_up: bool| {
            sqlx::query(
                "WITH pinned AS (
                   UPDATE lab_hosts SET memory_mb = COALESCE(memory_mb, $5), cpus = COALESCE(cpus, $6 / 1000.0)
                   WHERE lab_host_id = $1 AND (memory_mb IS NULL OR cpus IS NULL))
                 UPDATE host_status SET up_at = CASE WHEN $2 THEN now() ELSE up_at END, problem = $3,
                   agent_version = $4, memory_mb = $5, milli_cpus = $6, subnets = $7, start_slots = $8,
                   free_disk_mb = $9, cluster_start_slots = $12,
                   remaps_users = CASE WHEN $2 THEN $13 ELSE remaps_users END
                 WHERE lab_host_id = $1 AND (NOT $10 OR up_at >= now() - $11)",
            )
            .bind(host)
            .bind(info.docker_answers)
            .bind(report::line(&info.problem))
            .bind(report::line(&info.agent_version))
            .bind(i64::from(info.memory_mb))
            .bind(i64::from(info.milli_cpus.min(MAX_MILLI_CPUS)))
            .bind(i64::from(info.subnets.min(MAX_LABS)))
            .bind(i64::from(info.start_slots.min(MAX_LABS)))
            .bind(i64::from(info.free_disk_mb))
            .bind(only_if_up)
            .bind(idle::OUTAGE)
            .bind(i64::from(info.cluster_start_slots.min(MAX_LABS)))
            .bind(info.remaps_users)
        };
        // Nearly always, there has been no outage to credit.
        if one(write(true).execute(&self.pool)).await?.rows_affected() > 0 {
            return Ok(());
        }
        with_deadline(async {
            let mut tx = self.pool.begin().await?;
            let first = sqlx::query(
                "INSERT INTO host_status (lab_host_id) VALUES ($1) ON CONFLICT DO NOTHING",
            );
            first.bind(host).execute(&mut *tx).await?;
            if info.docker_answers {
                idle::credit_outage(&mut tx, host).await?;
            }
            write(false).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    pub async fn note_images(
        &self,
        host: &str,
        present: &[&str],
        problem: Option<String>,
    ) -> Result<()> {
        let update = sqlx::query(
            "UPDATE host_status SET images = $2, image_problem = $3 WHERE lab_host_id = $1",
        );
        one(update.bind(host).bind(present).bind(problem).execute(&self.pool)).await.map(drop)
    }

    pub async fn unreachable(&self, host: &str, problem: &str) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO host_status (lab_host_id, problem) VALUES ($1, $2)
             ON CONFLICT (lab_host_id) DO UPDATE SET problem = $2",
        );
        one(upsert.bind(host).bind(problem).execute(&self.pool)).await.map(drop)
    }

    pub async fn notice(&self, host: &str, notice: &Notice) -> Result<()> {
        let query = match notice {
            Notice::FirewallRepaired => sqlx::query(
                "UPDATE host_status SET firewall_repairs = firewall_repairs + 1,
                   last_firewall_repair_at = now() WHERE lab_host_id = $1",
            )
            .bind(host),
            Notice::Event { lab_id, event, detail } => sqlx::query(
                "INSERT INTO environment_events (environment_id, event_type, actor, detail)
                 SELECT environment_id, $3, $4, $5 FROM labs
                 WHERE lab_host_id = $1 AND lab_id = $2 AND released_at IS NULL AND environment_id IS NOT NULL",
            )
            .bind(host)
            .bind(lab_id.as_str())
            .bind(event)
            .bind(SYSTEM)
            .bind(detail),
        };
        one(query.execute(&self.pool)).await.map(drop)
    }
}
