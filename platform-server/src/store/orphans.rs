//! Labs on a host that the database does not steer. They are removed only on an operator's word.

use chrono::{DateTime, Utc};
use rootnode_proto::labhost::Phase;
use serde::Serialize;
use sqlx::PgConnection;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Notification, Origin, Result, Store, Tx, notifications, one, with_deadline};
use crate::hosts::report::Report;

/// More than a host can run. It bounds what a lying one can make us store.
const MAX_PER_HOST: i64 = 2000;

#[derive(Serialize, ToSchema, sqlx::FromRow)]
pub struct Orphan {
    lab_host_id: String,
    /// Its container is `rootnode-lab-<lab_id>`.
    lab_id: String,
    /// Whose it was, where the database knows.
    environment_id: Option<Uuid>,
    running: bool,
    subnet: Option<String>,
    first_seen_at: DateTime<Utc>,
    removing: bool,
}

async fn note(connection: &mut PgConnection, host: &str, report: &Report) -> Result<()> {
    let query = if report.phase == Phase::Absent {
        sqlx::query("DELETE FROM orphans WHERE lab_host_id = $1 AND lab_id = $2")
            .bind(host)
            .bind(report.lab_id.as_str())
    } else {
        sqlx::query(
            "INSERT INTO orphans (lab_host_id, lab_id, generation, running, subnet, memory_mb, milli_cpus)
             SELECT $1, $2, $3, $4, $5::cidr, $7, $8
             WHERE (SELECT count(*) FROM orphans WHERE lab_host_id = $1 AND lab_id <> $2) < $6
             ON CONFLICT (lab_host_id, lab_id) DO UPDATE
             SET generation = $3, running = $4, subnet = EXCLUDED.subnet",
        )
        .bind(host)
        .bind(report.lab_id.as_str())
        .bind(report.generation)
        .bind(report.phase == Phase::Running)
        .bind(&report.facts.subnet)
        .bind(MAX_PER_HOST)
        .bind(report.room.memory_mb)
        .bind(report.room.milli_cpus)
    };
    query.execute(connection).await?;
    Ok(())
}

impl Tx {
    pub async fn note_orphan(&mut self, host: &str, report: &Report) -> Result<()> {
        note(self.sql(), host, report).await
    }
}

impl Store {
    pub async fn note_orphan(&self, host: &str, report: &Report) -> Result<()> {
        with_deadline(async { note(&mut *self.pool.acquire().await?, host, report).await }).await
    }

    pub async fn orphans(&self) -> Result<Vec<Orphan>> {
        let query = sqlx::query_as(
            "SELECT o.lab_host_id, o.lab_id, l.environment_id, o.running, o.subnet::text, o.first_seen_at,
                    o.remove_generation IS NOT NULL AS removing
             FROM orphans o LEFT JOIN labs l USING (lab_host_id, lab_id)
             JOIN lab_hosts h USING (lab_host_id) WHERE h.removed_at IS NULL ORDER BY 1, 2",
        );
        one(query.fetch_all(&self.pool)).await
    }

    /// Asks for an orphan's removal. False when there is no such orphan, or no longer.
    pub async fn remove_orphan(&self, host: &str, lab: &str) -> Result<bool> {
        with_deadline(async {
            let mut tx = self.pool.begin().await?;
            let marked = sqlx::query(
                "UPDATE orphans SET remove_generation = generation + 1, remove_request_id = $3
                 WHERE lab_host_id = $1 AND lab_id = $2",
            );
            let marked = marked.bind(host).bind(lab).bind(Origin::request_id());
            let exists = marked.execute(&mut *tx).await?.rows_affected() > 0;
            notifications::send(&mut tx, &[Notification::Host(host.into())]).await?;
            tx.commit().await?;
            Ok(exists)
        })
        .await
    }
}
