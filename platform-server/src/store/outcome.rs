//! How a request turned out. It is read from the lab's generations, so it stays the same for a
//! caller who asks again later, or asks another server.

use uuid::Uuid;

use super::{EnvironmentTx, Result, Store, one};
use crate::domain::{DesiredState, Failure, Status};

/// What an accepted request asked for.
pub struct OperationRef {
    pub environment_id: Uuid,
    pub template: String,
    pub goal: DesiredState,
    pub(super) lab_id: String,
    pub(super) generation: i64,
    /// It was running when the request committed.
    pub(super) done: bool,
}

pub enum Outcome {
    Pending,
    /// Pending, on a host that has not answered lately.
    HostDown(String),
    Done,
    Failed(Failure),
    /// A later request took over.
    Superseded,
}

impl EnvironmentTx {
    pub fn operation(&self) -> OperationRef {
        OperationRef {
            environment_id: self.id,
            template: self.template.clone(),
            // A lab that is being saved is stopped on the way to something else.
            goal: match self.status {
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

#[derive(sqlx::FromRow)]
struct Row {
    status: Status,
    lab_host_id: String,
    generation: i64,
    settled_generation: i64,
    ready_generation: i64,
    failed_generation: i64,
    error_code: Option<String>,
    error_reason: Option<String>,
    host_down: bool,
    /// The generation in which this lab was asked, which is another after a hand-over.
    asked: i64,
}

impl Store {
    pub async fn outcome(&self, operation: &OperationRef) -> Result<Outcome> {
        if operation.done {
            return Ok(Outcome::Done);
        }
        let query = sqlx::query_as(
            "WITH RECURSIVE chain (lab_id, asked, depth) AS (
               SELECT $1, $2, 0
               UNION ALL
               SELECT next.lab_id, next.first_generation, depth + 1
               FROM chain JOIN labs l USING (lab_id) JOIN labs next ON next.lab_id = l.successor
               WHERE l.successor_generation = asked)
             SELECT e.status, l.lab_host_id, l.generation, l.settled_generation, l.ready_generation,
                    l.failed_generation, l.error_code, l.error_reason, asked,
                    NOT host_is_up(h.up_at) AS host_down
             FROM (SELECT * FROM chain ORDER BY depth DESC LIMIT 1) last
             JOIN labs l USING (lab_id) JOIN environments e USING (environment_id)
             LEFT JOIN host_status h ON h.lab_host_id = l.lab_host_id",
        );
        let row: Row =
            one(query.bind(&operation.lab_id).bind(operation.generation).fetch_one(&self.pool))
                .await?;
        let asked = row.asked;
        Ok(match operation.goal {
            DesiredState::Absent if row.status == Status::Destroyed => Outcome::Done,
            DesiredState::Running if row.ready_generation == asked => Outcome::Done,
            _ if row.failed_generation == asked => {
                let (code, detail) = row.error_code.zip(row.error_reason).unwrap_or_default();
                Outcome::Failed(Failure { code, detail })
            }
            DesiredState::Running if row.ready_generation > asked => Outcome::Done,
            DesiredState::Stopped if row.settled_generation == asked => Outcome::Done,
            // A failed save lets a resume or a reset call a destroy off.
            DesiredState::Absent if row.status != Status::Destroying => Outcome::Superseded,
            DesiredState::Running | DesiredState::Stopped if row.generation > asked => {
                Outcome::Superseded
            }
            _ if row.host_down => Outcome::HostDown(row.lab_host_id),
            _ => Outcome::Pending,
        })
    }
}
