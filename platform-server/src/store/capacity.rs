//! How much room each host has, and what its labs take of it.
//!
//! Resources is decided under one lock, so no two servers give away the same. A lab may be promised
//! room that another is still leaving; it is sent to its host only once it is admitted.

use rootnode_api::{BlockedLab, Resources};
use rootnode_proto::labhost::LabSpec;
use sqlx::{PgExecutor, types::Json};

use super::{
    handle::{Store, one, with_deadline},
    tx::Tx,
};
use crate::{
    domain::placement::Host,
    error::{Error, Result},
};

/// Memory, CPU and labs. A sum of nothing is null.
type Sums = Vec<Option<i64>>;

fn resources(sums: Option<Sums>) -> Resources {
    let sum = |index: usize| sums.as_ref().and_then(|sums| *sums.get(index)?).unwrap_or_default();
    Resources { memory_mb: sum(0), milli_cpus: sum(1), labs: sum(2) }
}

/// One host or all. Orphans and blocked labs are counted one by one, since there are normally none.
async fn read(executor: impl PgExecutor<'_>, only: Option<&str>) -> Result<Vec<Host>> {
    let query = sqlx::query!(
        r#"WITH held AS (
             SELECT *, false AS orphan FROM host_load
             UNION ALL
             SELECT lab_host_id, true, true, false, false, 1, memory_mb, milli_cpus, true FROM orphans),
           sums AS (
             SELECT lab_host_id, sum(labs)::bigint AS labs, count(*) FILTER (WHERE orphan) AS orphans,
                    sum(labs) FILTER (WHERE starting)::bigint AS starting,
                    sum(labs) FILTER (WHERE stays AND NOT admitted)::bigint AS waiting,
                    ARRAY[sum(memory_mb) FILTER (WHERE stays), sum(milli_cpus) FILTER (WHERE stays),
                          sum(labs) FILTER (WHERE stays)]::bigint[] AS reserved,
                    ARRAY[sum(memory_mb) FILTER (WHERE warm), sum(milli_cpus) FILTER (WHERE warm),
                          sum(labs) FILTER (WHERE warm)]::bigint[] AS warm,
                    ARRAY[sum(memory_mb) FILTER (WHERE admitted), sum(milli_cpus) FILTER (WHERE admitted),
                          sum(labs) FILTER (WHERE admitted)]::bigint[] AS occupied
             FROM held WHERE $1::text IS NULL OR lab_host_id = $1 GROUP BY lab_host_id),
           blocked AS (
             SELECT lab_host_id, to_jsonb((array_agg(b ORDER BY since))[:20]) AS blocked_labs,
                    ARRAY[sum(memory_mb) FILTER (WHERE leaves), sum(milli_cpus) FILTER (WHERE leaves),
                          count(*) FILTER (WHERE leaves)]::bigint[] AS blocked
             FROM (SELECT lab_host_id, lab_id, environment_id, blocked_since AS since, blocked_reason AS reason,
                          goal = 'absent' AS leaves, memory_mb, milli_cpus
                   FROM labs WHERE blocked_since IS NOT NULL
                   UNION ALL
                   SELECT lab_host_id, lab_id, NULL, blocked_since, blocked_reason, false, 0, 0
                   FROM orphans WHERE blocked_since IS NOT NULL) b
             GROUP BY lab_host_id)
           SELECT h.lab_host_id AS "lab_host_id!", h.display_name AS "display_name!", h.endpoint AS "endpoint!",
                  h.enabled AS "enabled!", h.draining AS "draining!", host_is_up(s.up_at) AS "reachable!",
                  s.up_at, s.agent_version, s.problem, s.last_firewall_repair_at, s.image_problem,
                  s.free_disk_mb AS "free_disk_mb?", s.images AS "images?", s.remaps_users AS "remaps_users?",
                  s.firewall_repairs AS "firewall_repairs?", s.spec_version AS "spec_version?",
                  s.start_slots AS "start_slots?", s.cluster_start_slots AS "cluster_start_slots?",
                  ARRAY[LEAST(h.memory_mb, s.memory_mb), LEAST(floor(h.cpus * 1000), s.milli_cpus),
                        LEAST(h.max_labs, s.subnets)]::bigint[] AS "capacity: Sums",
                  labs, orphans, starting, waiting, reserved AS "reserved: Sums", warm AS "warm: Sums",
                  occupied AS "occupied: Sums", blocked AS "blocked: Sums",
                  blocked_labs AS "blocked_labs: Json<Vec<BlockedLab>>"
           FROM lab_hosts h LEFT JOIN host_status s USING (lab_host_id) LEFT JOIN sums USING (lab_host_id)
           LEFT JOIN blocked USING (lab_host_id)
           WHERE h.removed_at IS NULL AND ($1 IS NULL OR h.lab_host_id = $1) ORDER BY h.lab_host_id"#,
        only
    );
    let query = query.map(|row| {
        let spec_version = row.spec_version.unwrap_or_default().try_into().unwrap_or_default();
        let status = rootnode_api::Host {
            needs_upgrade: row.agent_version.is_some() && spec_version < LabSpec::VERSION,
            lab_host_id: row.lab_host_id,
            display_name: row.display_name,
            endpoint: row.endpoint,
            enabled: row.enabled,
            draining: row.draining,
            reachable: row.reachable,
            agent_version: row.agent_version,
            problem: row.problem,
            image_problem: row.image_problem,
            last_firewall_repair_at: row.last_firewall_repair_at,
            last_seen_at: row.up_at,
            labs: row.labs.unwrap_or_default(),
            orphans: row.orphans.unwrap_or_default(),
            free_disk_mb: row.free_disk_mb.unwrap_or_default(),
            images: row.images.unwrap_or_default(),
            starting: row.starting.unwrap_or_default(),
            remaps_users: row.remaps_users.unwrap_or_default(),
            firewall_repairs: row.firewall_repairs.unwrap_or_default(),
            capacity: resources(row.capacity),
            reserved: resources(row.reserved),
            warm: resources(row.warm),
            blocked: row.blocked_labs.unwrap_or_default().0,
        };
        Host {
            status,
            occupied: resources(row.occupied),
            blocked: resources(row.blocked),
            waiting: row.waiting.unwrap_or_default(),
            start_slots: row.start_slots.unwrap_or_default(),
            cluster_start_slots: row.cluster_start_slots.unwrap_or_default(),
            spec_version,
        }
    });
    Ok(query.fetch_all(executor).await?)
}

impl Tx {
    /// One host or all, whose room nobody else takes until the transaction ends.
    pub async fn lock_capacity(&mut self, only: Option<&str>) -> Result<Vec<Host>> {
        self.lock_name("room").await?;
        read(self.sql(), only).await
    }
}

impl Store {
    pub async fn hosts(&self) -> Result<Vec<Host>> {
        with_deadline(read(self.pool(), None)).await
    }

    pub async fn host(&self, id: &str) -> Result<Host> {
        with_deadline(read(self.pool(), Some(id))).await?.pop().ok_or(Error::NoSuchHost)
    }

    /// Merges each host's rows of `host_load`, which changes no sum. One server does it at a time.
    pub async fn merge_host_load(&self) -> Result<()> {
        let merge = sqlx::query!(
            "WITH parts AS (
               DELETE FROM host_load
               WHERE lab_host_id IN (SELECT lab_host_id FROM host_load
                                     GROUP BY lab_host_id, stays, admitted, warm, starting HAVING count(*) > 1)
                 AND (SELECT pg_try_advisory_xact_lock(hashtextextended('host load', 0)))
               RETURNING *)
             INSERT INTO host_load
             SELECT lab_host_id, stays, admitted, warm, starting, sum(labs), sum(memory_mb), sum(milli_cpus)
             FROM parts GROUP BY 1, 2, 3, 4, 5 HAVING (sum(labs), sum(memory_mb), sum(milli_cpus)) <> (0, 0, 0)",
        );
        one(merge.execute(self.pool())).await.map(drop)
    }
}
