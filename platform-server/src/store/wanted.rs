//! What each host is still to be told. A lab is sent until its host has acknowledged its generation
//! and its deadline.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use rootnode_platform::Notification;
use rootnode_proto::labhost::{LabSpec, Target, WantedLab};
use sqlx::types::Json;
use uuid::Uuid;

use super::{
    handle::{Store, one},
    tx::Tx,
};
use crate::{
    domain::DesiredState,
    error::Result,
    hosts::report::{Deadline, Report},
};

/// Specs are at most 64 KiB, so this many fit one gRPC message.
const BATCH: i64 = 50;

type Time = Option<DateTime<Utc>>;

/// Which version of a lab's wanted state was sent.
pub struct Sent {
    pub generation: i64,
    deadline_set_at: Time,
}

impl Store {
    /// Compares a host's whole listing. A lab that it lacks, or holds in an older state, is sent
    /// again, and the host then says what became of it.
    pub async fn compare(&self, host: &str, listing: &[Report]) -> Result<()> {
        let (ids, generations, deadlines): (Vec<_>, Vec<_>, Vec<Time>) = listing
            .iter()
            .map(|lab| (lab.lab_id.as_str(), lab.generation, lab.deadline.map(|d| d.set_at)))
            .collect();
        let compare = sqlx::query!(
            "WITH listed AS (
               SELECT * FROM unnest($2::text[], $3::bigint[], $4::timestamptz[]) AS t (lab_id, generation, set_at)),
             gone AS (DELETE FROM orphans WHERE lab_host_id = $1 AND lab_id NOT IN (SELECT lab_id FROM listed))
             UPDATE labs l SET sent_generation = 0
             WHERE lab_host_id = $1 AND released_at IS NULL AND NOT EXISTS
               (SELECT FROM listed WHERE listed.lab_id = l.lab_id AND listed.generation >= l.sent_generation
                  AND (l.deadline_set_at IS NULL OR listed.set_at >= l.deadline_set_at))",
            host,
            ids as _,
            &generations,
            deadlines as _
        );
        one(compare.execute(self.pool())).await.map(drop)
    }

    /// The environments whose labs the host lists with a deadline that this database never set.
    pub async fn unknown_deadlines(
        &self,
        host: &str,
        listing: &[Report],
    ) -> Result<Vec<(Uuid, Deadline)>> {
        let (ids, set_at, at): (Vec<_>, Vec<_>, Vec<Time>) = listing
            .iter()
            .filter_map(|lab| lab.deadline.map(|d| (lab.lab_id.as_str(), d.set_at, d.at)))
            .collect();
        let query = sqlx::query!(
            r#"SELECT e.environment_id, t.set_at AS "set_at!", t.at
               FROM unnest($2::text[], $3::timestamptz[], $4::timestamptz[]) AS t (lab_id, set_at, at)
               JOIN labs l USING (lab_id) JOIN environments e USING (lab_id)
               WHERE l.lab_host_id = $1 AND l.released_at IS NULL AND t.set_at <= now()
                 AND (l.deadline_set_at IS NULL OR l.deadline_set_at < t.set_at)"#,
            host,
            ids as _,
            &set_at,
            at as _
        );
        let query =
            query.map(|row| (row.environment_id, Deadline { set_at: row.set_at, at: row.at }));
        one(query.fetch_all(self.pool())).await
    }

    /// The wanted states that the host has not acknowledged, oldest lab first. Those that it keeps
    /// refusing come last, so that they hold up no other.
    pub async fn unsent(&self, host: &str) -> Result<Vec<(WantedLab, Sent)>> {
        let query = sqlx::query!(
            r#"(SELECT lab_id AS "lab_id!", generation AS "generation!", goal AS "desired!: DesiredState",
                       CASE WHEN goal <> 'absent' THEN spec END AS "spec: Json<LabSpec>",
                       ready_generation AS "ready_generation!",
                       work_version IS NOT NULL AND generation = first_generation AND ready_generation < generation
                         AS "restore!",
                       request_id, deadline_set_at, deadline
                FROM labs WHERE lab_host_id = $1 AND released_at IS NULL AND sent_generation < generation
                  AND (admitted OR goal = 'absent')
                ORDER BY blocked_since IS NOT NULL, created_at LIMIT $2)
               UNION ALL
               (SELECT lab_id, remove_generation, 'absent', NULL, 0, false, remove_request_id, NULL, NULL
                FROM orphans WHERE lab_host_id = $1 AND generation < remove_generation LIMIT $2)"#,
            host,
            BATCH
        );
        let query = query.map(|row| {
            let target = match row.desired {
                DesiredState::Running => Target::Running,
                DesiredState::Stopped => Target::Stopped,
                DesiredState::Absent => Target::Absent,
            };
            let wanted = WantedLab {
                lab_id: row.lab_id,
                generation: row.generation.unsigned_abs(),
                target: target.into(),
                spec: row.spec.map(|Json(spec)| spec),
                ready_generation: row.ready_generation.unsigned_abs(),
                restore: row.restore,
                request_id: row.request_id.unwrap_or_default(),
                deadline: row
                    .deadline_set_at
                    .map(|set_at| Deadline { set_at, at: row.deadline }.into()),
            };
            (wanted, Sent { generation: row.generation, deadline_set_at: row.deadline_set_at })
        });
        one(query.fetch_all(self.pool())).await
    }

    /// The host holds these durably, so they need not be sent again.
    pub async fn accepted(
        &self,
        host: &str,
        sent: impl IntoIterator<Item = (String, Sent)>,
    ) -> Result<()> {
        let (ids, generations, deadlines): (Vec<_>, Vec<_>, Vec<_>) = sent
            .into_iter()
            .map(|(id, sent)| (id, sent.generation, sent.deadline_set_at))
            .collect();
        let update = sqlx::query!(
            "WITH sent AS (
               SELECT * FROM unnest($2::text[], $3::bigint[], $4::timestamptz[]) AS t (lab_id, generation, set_at)),
             removing AS (UPDATE orphans o SET generation = sent.generation FROM sent
                          WHERE o.lab_host_id = $1 AND o.lab_id = sent.lab_id)
             UPDATE labs l SET sent_generation = sent.generation FROM sent
             WHERE l.lab_host_id = $1 AND l.lab_id = sent.lab_id
               AND l.deadline_set_at IS NOT DISTINCT FROM sent.set_at",
            host,
            &ids,
            &generations,
            deadlines as _
        );
        one(update.execute(self.pool())).await.map(drop)
    }

    /// Wakes the loop of each host that has something to do. One look serves the whole fleet, and
    /// it is what carries claims of warm labs, and makes up for a lost notification.
    pub async fn wake_busy_hosts(&self) -> Result<()> {
        let busy = sqlx::query_scalar!(
            r#"SELECT lab_host_id AS "host!" FROM labs WHERE released_at IS NULL AND sent_generation < generation
               UNION SELECT lab_host_id FROM labs WHERE released_at IS NULL AND (saving OR NOT admitted)
               UNION SELECT lab_host_id FROM orphans WHERE generation < remove_generation"#
        );
        for host in one(busy.fetch_all(self.pool())).await? {
            self.database.wake(Notification::Host(host));
        }
        Ok(())
    }
}

impl Tx {
    /// Has each lab's host told when its environment now ends.
    pub async fn send_deadlines(&mut self, labs: Vec<(&str, Time)>) -> Result<()> {
        if labs.is_empty() {
            return Ok(());
        }
        let (ids, deadlines): (Vec<_>, Vec<_>) = labs.into_iter().unzip();
        // A host keeps milliseconds.
        let update = sqlx::query_scalar!(
            "UPDATE labs l SET deadline_set_at = date_trunc('milliseconds', clock_timestamp()), deadline = t.at,
               sent_generation = LEAST(sent_generation, generation - 1)
             FROM unnest($1::text[], $2::timestamptz[]) AS t (lab_id, at) WHERE l.lab_id = t.lab_id
             RETURNING l.lab_host_id",
            ids as _,
            deadlines as _
        );
        let hosts: HashSet<_> = update.fetch_all(self.sql()).await?.into_iter().collect();
        hosts.into_iter().for_each(|host| self.notify(Notification::Host(host)));
        Ok(())
    }
}
