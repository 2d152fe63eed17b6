//! How much room each host has, and what its labs take of it.
//!
//! Room is decided under one lock, so no two servers give away the same. A lab may be promised
//! room that another is still leaving; it is sent to its host only once it is admitted.

use sqlx::PgConnection;

use super::{Error, Result, Store, Tx, one, with_deadline};
use crate::placement::Host;

/// One host or all. Orphans are counted one by one, since there are normally none.
async fn read(connection: &mut PgConnection, only: Option<&str>) -> Result<Vec<Host>> {
    let query = sqlx::query_as(
        "WITH held AS (
           SELECT *, false AS orphan FROM host_load
           UNION ALL
           SELECT lab_host_id, true, true, false, false, 1, memory_mb, milli_cpus, true FROM orphans),
         sums AS (
           SELECT lab_host_id, sum(labs)::bigint AS labs, count(*) FILTER (WHERE orphan) AS orphans,
                  sum(labs) FILTER (WHERE starting)::bigint AS starting,
                  sum(labs) FILTER (WHERE stays AND NOT admitted)::bigint AS waiting,
                  room(sum(memory_mb) FILTER (WHERE stays), sum(milli_cpus) FILTER (WHERE stays),
                       sum(labs) FILTER (WHERE stays)) AS reserved,
                  room(sum(memory_mb) FILTER (WHERE warm), sum(milli_cpus) FILTER (WHERE warm),
                       sum(labs) FILTER (WHERE warm)) AS warm,
                  room(sum(memory_mb) FILTER (WHERE admitted), sum(milli_cpus) FILTER (WHERE admitted),
                       sum(labs) FILTER (WHERE admitted)) AS occupied
           FROM held WHERE $1::text IS NULL OR lab_host_id = $1 GROUP BY lab_host_id)
         SELECT h.lab_host_id, h.display_name, h.endpoint, h.enabled, h.draining, host_is_up(s.up_at) AS reachable,
                s.up_at AS last_seen_at, s.agent_version, s.problem, s.last_firewall_repair_at,
                COALESCE(s.free_disk_mb, 0) AS free_disk_mb, COALESCE(s.images, '{}') AS images, s.image_problem,
                COALESCE(s.firewall_repairs, 0) AS firewall_repairs, COALESCE(s.start_slots, 0) AS start_slots,
                COALESCE(s.cluster_start_slots, 0) AS cluster_start_slots, COALESCE(s.remaps_users, false) AS remaps_users,
                room(LEAST(h.memory_mb, s.memory_mb), LEAST(floor(h.cpus * 1000), s.milli_cpus),
                     LEAST(h.max_labs, s.subnets)) AS capacity,
                COALESCE(labs, 0) AS labs, COALESCE(orphans, 0) AS orphans,
                COALESCE(starting, 0) AS starting, COALESCE(waiting, 0) AS waiting,
                COALESCE(reserved, room(0, 0, 0)) AS reserved, COALESCE(warm, room(0, 0, 0)) AS warm,
                COALESCE(occupied, room(0, 0, 0)) AS occupied
         FROM lab_hosts h LEFT JOIN host_status s USING (lab_host_id) LEFT JOIN sums USING (lab_host_id)
         WHERE h.removed_at IS NULL AND ($1 IS NULL OR h.lab_host_id = $1) ORDER BY h.lab_host_id",
    );
    Ok(query.bind(only).fetch_all(connection).await?)
}

impl Tx {
    /// One host or all, whose room nobody else takes until the transaction ends.
    pub async fn lock_room(&mut self, only: Option<&str>) -> Result<Vec<Host>> {
        sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended('room', 0))")
            .execute(self.sql())
            .await?;
        read(self.sql(), only).await
    }
}

impl Store {
    pub async fn hosts(&self) -> Result<Vec<Host>> {
        with_deadline(async { read(&mut *self.pool.acquire().await?, None).await }).await
    }

    pub async fn host(&self, id: &str) -> Result<Host> {
        let found = with_deadline(async { read(&mut *self.pool.acquire().await?, Some(id)).await });
        found.await?.pop().ok_or(Error::NoSuchHost)
    }

    /// Merges each host's rows of `host_load`, which changes no sum. One server does it at a time.
    pub async fn merge_host_load(&self) -> Result<()> {
        let merge = sqlx::query(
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
        one(merge.execute(&self.pool)).await.map(drop)
    }
}
