//! Lab hosts: what the operator states, what was last heard, and what each is still to be told.

use std::collections::HashMap;

use rootnode_proto::labhost::{HostInfo, LabSpec, Target, WantedLab};
use serde_json::json;
use sqlx::types::Json;
use uuid::Uuid;

use super::{Error, Result, Store, idle, in_time, locked::SYSTEM, one};
use crate::{
    agent::Address,
    lifecycle::Goal,
    placement::Host,
    report::{self, Notice, Report},
};

/// Specs are at most 64 KiB, so this many fit one gRPC message.
const BATCH: i64 = 50;
/// No host is believed to have more.
const MAX_LABS: u32 = 2000;
const MAX_MILLI_CPUS: u32 = 4_096_000;

pub(super) async fn read(connection: &mut sqlx::PgConnection) -> Result<Vec<Host>> {
    let query = sqlx::query_as(
        "WITH held AS (
           SELECT lab_host_id, memory_mb, milli_cpus, goal <> 'absent' AS stays, admitted, false AS orphan,
                  environment_id IS NULL AND goal = 'running' AS warm,
                  goal = 'running' AND ready_generation < generation AS starting
           FROM labs WHERE released_at IS NULL
           UNION ALL
           SELECT lab_host_id, memory_mb, milli_cpus, true, true, true, false, false FROM orphans),
         sums AS (
           SELECT lab_host_id, count(*) AS labs, count(*) FILTER (WHERE orphan) AS orphans,
                  count(*) FILTER (WHERE starting) AS starting,
                  count(*) FILTER (WHERE stays AND NOT admitted) AS waiting,
                  room(sum(memory_mb) FILTER (WHERE stays), sum(milli_cpus) FILTER (WHERE stays),
                       count(*) FILTER (WHERE stays)) AS reserved,
                  room(sum(memory_mb) FILTER (WHERE warm), sum(milli_cpus) FILTER (WHERE warm),
                       count(*) FILTER (WHERE warm)) AS warm,
                  room(sum(memory_mb) FILTER (WHERE admitted), sum(milli_cpus) FILTER (WHERE admitted),
                       count(*) FILTER (WHERE admitted)) AS occupied
           FROM held GROUP BY lab_host_id)
         SELECT h.lab_host_id, h.display_name, h.endpoint, h.enabled, h.draining, host_is_up(s.up_at) AS reachable,
                s.up_at AS last_seen_at, s.agent_version, s.problem, s.last_firewall_repair_at,
                COALESCE(s.free_disk_mb, 0) AS free_disk_mb, COALESCE(s.images, '{}') AS images, s.image_problem,
                COALESCE(s.firewall_repairs, 0) AS firewall_repairs, COALESCE(s.start_slots, 0) AS start_slots,
                room(LEAST(h.memory_mb, s.memory_mb), LEAST(floor(h.cpus * 1000), s.milli_cpus),
                     LEAST(h.max_labs, s.subnets)) AS capacity,
                COALESCE(labs, 0) AS labs, COALESCE(orphans, 0) AS orphans,
                COALESCE(starting, 0) AS starting, COALESCE(waiting, 0) AS waiting,
                COALESCE(reserved, room(0, 0, 0)) AS reserved, COALESCE(warm, room(0, 0, 0)) AS warm,
                COALESCE(occupied, room(0, 0, 0)) AS occupied
         FROM lab_hosts h LEFT JOIN host_status s USING (lab_host_id) LEFT JOIN sums USING (lab_host_id)
         WHERE h.removed_at IS NULL ORDER BY h.lab_host_id",
    );
    Ok(query.fetch_all(connection).await?)
}

impl Store {
    pub async fn hosts(&self) -> Result<Vec<Host>> {
        in_time(async { read(&mut *self.pool.acquire().await?).await }).await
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
    /// who later owns it cannot draw the class there. Any outage since it last did is credited before the reaper can see it up.
    pub async fn heard(&self, host: &str, info: &HostInfo) -> Result<()> {
        let write = |only_if_up: bool| {
            sqlx::query(
                "WITH pinned AS (
                   UPDATE lab_hosts SET memory_mb = COALESCE(memory_mb, $5), cpus = COALESCE(cpus, $6 / 1000.0)
                   WHERE lab_host_id = $1 AND (memory_mb IS NULL OR cpus IS NULL))
                 UPDATE host_status SET up_at = CASE WHEN $2 THEN now() ELSE up_at END, problem = $3,
                   agent_version = $4, memory_mb = $5, milli_cpus = $6, subnets = $7, start_slots = $8,
                   free_disk_mb = $9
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
        };
        // Nearly always, there has been no outage to credit.
        if one(write(true).execute(&self.pool)).await?.rows_affected() > 0 {
            return Ok(());
        }
        in_time(async {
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

    /// Wakes the loop of each host that has something to do. One look serves the whole fleet, and
    /// it is what carries claims of warm labs, and makes up for a lost notification.
    pub async fn wake_busy_hosts(&self) -> Result<()> {
        let busy = sqlx::query_scalar(
            "SELECT lab_host_id FROM labs WHERE released_at IS NULL AND sent_generation < generation
             UNION SELECT lab_host_id FROM labs WHERE released_at IS NULL AND (saving OR NOT admitted)
             UNION SELECT lab_host_id FROM orphans WHERE generation < remove_generation",
        );
        for host in one(busy.fetch_all(&self.pool)).await? {
            let _ = self.wakes.send(super::Wake::Host(host));
        }
        Ok(())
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
        type Row = (String, i64, Goal, Option<Json<LabSpec>>, i64, bool, Option<String>);
        let query = sqlx::query_as(
            "(SELECT lab_id, generation, goal, CASE WHEN goal <> 'absent' THEN spec END, ready_generation,
                     work_version IS NOT NULL AND generation = first_generation AND ready_generation < generation,
                     request_id
              FROM labs WHERE lab_host_id = $1 AND released_at IS NULL AND sent_generation < generation
                AND (admitted OR goal = 'absent')
              ORDER BY created_at LIMIT $2)
             UNION ALL
             (SELECT lab_id, remove_generation, 'absent', NULL, 0, false, remove_request_id
              FROM orphans WHERE lab_host_id = $1 AND generation < remove_generation LIMIT $2)",
        );
        let rows: Vec<Row> = one(query.bind(host).bind(BATCH).fetch_all(&self.pool)).await?;
        let wanted =
            |(lab_id, generation, goal, spec, ready_generation, restore, request): Row| WantedLab {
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
                restore,
                request_id: request.unwrap_or_default(),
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
