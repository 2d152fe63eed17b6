//! Labs on a host that the database does not steer. They are removed only on an operator's word.

use rootnode_api::Orphan;
use rootnode_platform::Notification;
use rootnode_proto::labhost::Phase;
use sqlx::PgExecutor;

use super::{
    handle::{Store, one, with_deadline},
    origin::Origin,
    tx::Tx,
};
use crate::{error::Result, hosts::report::Report};

/// More than a host can run. It bounds what a lying one can make us store.
const MAX_PER_HOST: i64 = 2000;

async fn note(executor: impl PgExecutor<'_>, host: &str, report: &Report) -> Result<()> {
    let lab_id = report.lab_id.as_str();
    let query = if report.phase == Phase::Absent {
        sqlx::query!("DELETE FROM orphans WHERE lab_host_id = $1 AND lab_id = $2", host, lab_id)
    } else {
        sqlx::query!(
            "INSERT INTO orphans AS o (lab_host_id, lab_id, generation, running, subnet, memory_mb, milli_cpus)
             SELECT $1, $2, $3, $4, $5::text::cidr, $7, $8
             WHERE (SELECT count(*) FROM orphans WHERE lab_host_id = $1 AND lab_id <> $2) < $6
             ON CONFLICT (lab_host_id, lab_id) DO UPDATE
             SET generation = $3, running = $4, subnet = EXCLUDED.subnet, blocked_reason = $9::text,
                 blocked_since = CASE WHEN $9 IS NOT NULL THEN COALESCE(o.blocked_since, now()) END",
            host,
            lab_id,
            report.generation,
            report.phase == Phase::Running,
            report.facts.subnet,
            MAX_PER_HOST,
            report.resources.memory_mb,
            report.resources.milli_cpus,
            report.blocked
        )
    };
    Ok(query.execute(executor).await.map(drop)?)
}

impl Tx {
    pub async fn note_orphan(&mut self, host: &str, report: &Report) -> Result<()> {
        note(self.sql(), host, report).await
    }
}

impl Store {
    pub async fn note_orphan(&self, host: &str, report: &Report) -> Result<()> {
        with_deadline(note(self.pool(), host, report)).await
    }

    pub async fn orphans(&self) -> Result<Vec<Orphan>> {
        let query = sqlx::query_as!(
            Orphan,
            r#"SELECT o.lab_host_id AS "lab_host_id!", o.lab_id AS "lab_id!", l.environment_id,
                      o.running AS "running!", o.subnet::text, o.first_seen_at AS "first_seen_at!",
                      o.remove_generation IS NOT NULL AS "removing!"
               FROM orphans o LEFT JOIN labs l USING (lab_host_id, lab_id)
               JOIN lab_hosts h USING (lab_host_id) WHERE h.removed_at IS NULL ORDER BY 1, 2"#
        );
        one(query.fetch_all(self.pool())).await
    }

    /// Asks for an orphan's removal. False when there is no such orphan, or no longer.
    pub async fn remove_orphan(&self, host: &str, lab: &str) -> Result<bool> {
        with_deadline(async {
            let mut tx = self.begin().await?;
            let mark = sqlx::query!(
                "UPDATE orphans SET remove_generation = generation + 1, remove_request_id = $3
                 WHERE lab_host_id = $1 AND lab_id = $2",
                host,
                lab,
                Origin::request_id()
            );
            let exists = mark.execute(tx.sql()).await?.rows_affected() > 0;
            tx.notify(Notification::Host(host.into()));
            tx.commit().await.map(|()| exists)
        })
        .await
    }
}
