//! Follows a request to the lab that carries it now.

use rootnode_api::{ErrorCode, Status};
use uuid::Uuid;

use super::{
    environment_tx::EnvironmentTx,
    handle::{Store, one},
};
use crate::{
    domain::{
        Blocked, DesiredState, Failure,
        outcome::{Outcome, Progress},
    },
    error::Result,
};

/// What an accepted request asked for.
pub struct OperationRef {
    pub environment_id: Uuid,
    pub template: String,
    pub desired: DesiredState,
    pub(super) lab_id: String,
    pub(super) generation: i64,
    /// It was running when the request committed.
    pub(super) done: bool,
}

impl EnvironmentTx {
    pub fn operation(&self) -> OperationRef {
        OperationRef {
            environment_id: self.id,
            template: self.template.clone(),
            // A lab that is being saved is stopped on the way to something else.
            desired: match self.status {
                Status::Destroying => DesiredState::Absent,
                Status::Resetting => DesiredState::Running,
                _ => self.lab.desired,
            },
            done: self.status == Status::Running,
            lab_id: self.lab.lab_id.to_string(),
            generation: self.lab.generation,
        }
    }
}

impl Store {
    pub async fn outcome(&self, operation: &OperationRef) -> Result<Outcome> {
        if operation.done {
            return Ok(Outcome::Done);
        }
        let query = sqlx::query!(
            r#"WITH RECURSIVE chain (lab_id, asked, depth) AS (
                 SELECT $1::text, $2::bigint, 0
                 UNION ALL
                 SELECT next.lab_id, next.first_generation, depth + 1
                 FROM chain JOIN labs l USING (lab_id) JOIN labs next ON next.lab_id = l.successor
                 WHERE l.successor_generation = asked)
               SELECT e.status AS "status: Status", asked AS "asked!", l.generation, l.settled_generation,
                      l.ready_generation, l.failed_generation, l.error_code AS "error_code: ErrorCode",
                      l.error_reason, l.blocked_since, l.blocked_reason,
                      e.blocked_since AS any_since, e.blocked_reason AS any_reason,
                      CASE WHEN NOT host_is_up((SELECT up_at FROM host_status WHERE lab_host_id = l.lab_host_id))
                           THEN l.lab_host_id END AS silent_host
               FROM (SELECT * FROM chain ORDER BY depth DESC LIMIT 1) last
               JOIN labs l USING (lab_id) JOIN environments e USING (environment_id)"#,
            operation.lab_id,
            operation.generation
        );
        let row = one(query.fetch_one(self.pool())).await?;
        let progress = Progress {
            status: row.status,
            asked: row.asked,
            generation: row.generation,
            settled: row.settled_generation,
            ready: row.ready_generation,
            failed: row.failed_generation,
            failure: row
                .error_code
                .zip(row.error_reason)
                .map(|(code, why)| Failure::new(code, why)),
            silent_host: row.silent_host,
            lab_blocked: Blocked::new(row.blocked_since, row.blocked_reason),
            any_blocked: Blocked::new(row.any_since, row.any_reason),
        };
        Ok(progress.outcome(operation.desired))
    }
}
