//! Lab hosts: what the operator states, what was last heard, and what each is still to be told.

use std::collections::HashMap;

use rootnode_proto::labhost::{HostInfo, LabSpec, Target, WantedLab};
use serde_json::json;
use sqlx::types::Json;
use uuid::Uuid;

use super::{Error, Result, Store, idle, in_time, locked::SYSTEM, one};
use crate::{
    agent::Address,
    config::SeededHost,
    lifecycle::Goal,
    placement::Host,
    report::{self, Notice, Report},
};

/// Specs are at most 64 KiB, so this many fit one gRPC message.
const BATCH: i64 = 50;

pub(super) const HOSTS: &str = "
    SELECT h.lab_host_id, h.display_name, h.endpoint, h.enabled,
           host_is_up(s.up_at) AS reachable, s.up_at AS last_seen_at, s.agent_version, s.problem,
           COALESCE(s.firewall_repairs, 0) AS firewall_repairs, s.last_firewall_repair_at, o.orphans,
           o.orphans + (SELECT count(*) FROM labs l
                        WHERE l.lab_host_id = h.lab_host_id AND l.released_at IS NULL) AS labs
    FROM lab_hosts h LEFT JOIN host_status s USING (lab_host_id),
         LATERAL (SELECT count(*) AS orphans FROM orphans WHERE lab_host_id = h.lab_host_id) o
    ORDER BY h.lab_host_id";

impl Store {
    pub async fn seed_hosts(&self, hosts: &[SeededHost]) -> Result<()> {
        for host in hosts {
            let upsert = sqlx::query(
                "INSERT INTO lab_hosts (lab_host_id, display_name, endpoint, tls_ca_path, tls_cert_path,
                                        tls_key_path, enabled)
                 VALUES ($1, COALESCE($2, $1), $3, $4, $5, $6, COALESCE($7, true))
                 ON CONFLICT (lab_host_id) DO UPDATE SET display_name = EXCLUDED.display_name,
                   endpoint = $3, tls_ca_path = $4, tls_cert_path = $5, tls_key_path = $6,
                   enabled = COALESCE($7, lab_hosts.enabled)",
            )
            .bind(host.lab_host_id.as_str())
            .bind(&host.display_name)
            .bind(host.endpoint.to_string())
            .bind(host.tls_ca_path.to_string_lossy())
            .bind(host.tls_cert_path.to_string_lossy())
            .bind(host.tls_key_path.to_string_lossy())
            .bind(host.enabled);
            one(upsert.execute(&self.pool)).await?;
        }
        Ok(())
    }

    pub async fn hosts(&self) -> Result<Vec<Host>> {
        one(sqlx::query_as(HOSTS).fetch_all(&self.pool)).await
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

    /// The host spoke. Any outage since it last did is credited before the reaper can see it up.
    pub async fn heard(&self, host: &str, info: &HostInfo) -> Result<()> {
        in_time(async {
            let mut tx = self.pool.begin().await?;
            if info.docker_answers {
                idle::credit_outage(&mut tx, host).await?;
            }
            sqlx::query(
                "INSERT INTO host_status AS s (lab_host_id, up_at, problem, agent_version)
                 VALUES ($1, CASE WHEN $2 THEN now() END, $3, $4)
                 ON CONFLICT (lab_host_id) DO UPDATE
                 SET up_at = COALESCE(EXCLUDED.up_at, s.up_at), problem = $3, agent_version = $4",
            )
            .bind(host)
            .bind(info.docker_answers)
            .bind(report::line(&info.problem))
            .bind(report::line(&info.agent_version))
            .execute(&mut *tx)
            .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    pub async fn unreachable(&self, host: &str, problem: &str) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO host_status (lab_host_id, problem) VALUES ($1, $2)
             ON CONFLICT (lab_host_id) DO UPDATE SET problem = $2",
        );
        one(upsert.bind(host).bind(problem).execute(&self.pool)).await.map(drop)
    }

    /// Compares a host's whole listing. A lab that it lacks, or holds in an older generation, is
    /// sent again, and the host then says what became of it.
    pub async fn compare(&self, host: &str, listing: &[Report]) -> Result<()> {
        let ids: Vec<_> = listing.iter().map(|report| report.lab_id.as_str()).collect();
        let generations: Vec<_> = listing.iter().map(|report| report.generation).collect();
        let compare = sqlx::query(
            "WITH listed AS (SELECT * FROM unnest($2::text[], $3::bigint[]) AS t (lab_id, generation)),
             gone AS (DELETE FROM orphans WHERE lab_host_id = $1 AND lab_id NOT IN (SELECT lab_id FROM listed))
             UPDATE labs l SET sent_generation = 0
             WHERE lab_host_id = $1 AND released_at IS NULL AND NOT EXISTS
               (SELECT FROM listed WHERE listed.lab_id = l.lab_id AND listed.generation >= l.sent_generation)",
        );
        one(compare.bind(host).bind(ids).bind(generations).execute(&self.pool)).await.map(drop)
    }

    /// The wanted states that the host has not acknowledged, oldest lab first.
    pub async fn unsent(&self, host: &str) -> Result<Vec<WantedLab>> {
        type Row = (String, i64, Goal, Option<Json<LabSpec>>, i64);
        let query = sqlx::query_as(
            "(SELECT lab_id, generation, goal, CASE WHEN goal <> 'absent' THEN spec END, ready_generation
              FROM labs WHERE lab_host_id = $1 AND released_at IS NULL AND sent_generation < generation
              ORDER BY created_at LIMIT $2)
             UNION ALL
             (SELECT lab_id, remove_generation, 'absent', NULL, 0
              FROM orphans WHERE lab_host_id = $1 AND generation < remove_generation LIMIT $2)",
        );
        let rows: Vec<Row> = one(query.bind(host).bind(BATCH).fetch_all(&self.pool)).await?;
        let wanted = |(lab_id, generation, goal, spec, ready_generation): Row| WantedLab {
            lab_id,
            generation: generation.unsigned_abs(),
            target: match goal {
                Goal::Running => Target::Running,
                Goal::Stopped => Target::Stopped,
                Goal::Absent => Target::Absent,
            }
            .into(),
            spec: spec.map(|Json(spec)| spec),
            ready_generation: ready_generation.unsigned_abs(),
        };
        Ok(rows.into_iter().map(wanted).collect())
    }

    /// The host holds these generations durably, so they need not be sent again.
    pub async fn accepted(&self, host: &str, generations: &HashMap<String, u64>) -> Result<()> {
        let update = sqlx::query(
            "WITH sent AS (SELECT key AS lab_id, value::bigint AS generation FROM jsonb_each($2)),
             removing AS (UPDATE orphans o SET generation = sent.generation FROM sent
                          WHERE o.lab_host_id = $1 AND o.lab_id = sent.lab_id)
             UPDATE labs l SET sent_generation = sent.generation FROM sent
             WHERE l.lab_host_id = $1 AND l.lab_id = sent.lab_id",
        );
        one(update.bind(host).bind(Json(generations)).execute(&self.pool)).await.map(drop)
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
            .bind(json!({ "lab_id": lab_id, "reason": detail })),
        };
        one(query.execute(&self.pool)).await.map(drop)
    }
}
