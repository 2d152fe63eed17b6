//! What each host is still to be told. A lab is sent until its host has acknowledged its generation.

use std::collections::HashMap;

use rootnode_proto::labhost::{LabSpec, Target, WantedLab};
use sqlx::types::Json;

use super::{Notification, Result, Store, one};
use crate::{domain::DesiredState, hosts::report::Report};

/// Specs are at most 64 KiB, so this many fit one gRPC message.
const BATCH: i64 = 50;

impl Store {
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
        type Row = (String, i64, DesiredState, Option<Json<LabSpec>>, i64, bool, Option<String>);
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
                    DesiredState::Running => Target::Running,
                    DesiredState::Stopped => Target::Stopped,
                    DesiredState::Absent => Target::Absent,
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

    /// Wakes the loop of each host that has something to do. One look serves the whole fleet, and
    /// it is what carries claims of warm labs, and makes up for a lost notification.
    pub async fn wake_busy_hosts(&self) -> Result<()> {
        let busy = sqlx::query_scalar(
            "SELECT lab_host_id FROM labs WHERE released_at IS NULL AND sent_generation < generation
             UNION SELECT lab_host_id FROM labs WHERE released_at IS NULL AND (saving OR NOT admitted)
             UNION SELECT lab_host_id FROM orphans WHERE generation < remove_generation",
        );
        for host in one(busy.fetch_all(&self.pool)).await? {
            self.listeners.wake(Notification::Host(host));
        }
        Ok(())
    }
}
