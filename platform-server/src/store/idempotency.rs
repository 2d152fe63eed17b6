//! Idempotency keys: which request each was first used for, and what that request asked of a lab.

use uuid::Uuid;

use super::{EnvironmentTx, Error, OperationRef, Result, SYSTEM, Tx};
use crate::domain::DesiredState;

pub struct Caller {
    pub actor: String,
    pub idempotency_key: Option<String>,
}

impl Caller {
    pub fn new(actor: Option<String>, idempotency_key: Option<String>) -> Self {
        Self { actor: actor.unwrap_or_else(|| SYSTEM.into()), idempotency_key }
    }
}

impl Tx {
    /// What an earlier request with the caller's key asked for. Two at once take turns.
    pub async fn earlier_request(
        &mut self,
        caller: &Caller,
        request: &str,
    ) -> Result<Option<OperationRef>> {
        let Some(key) = &caller.idempotency_key else { return Ok(None) };
        sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended('key ' || $1, 0))")
            .bind(key)
            .execute(self.sql())
            .await?;
        let earlier: Option<(String, String, i64, Uuid, String)> = sqlx::query_as(
            "SELECT k.request, k.lab_id, k.generation, e.environment_id, e.template
             FROM idempotency_keys k JOIN labs l USING (lab_id) JOIN environments e USING (environment_id)
             WHERE k.key = $1",
        )
        .bind(key)
        .fetch_optional(self.sql())
        .await?;
        match earlier {
            None => Ok(None),
            Some((other, ..)) if other != request => Err(Error::KeyReused),
            Some((_, lab_id, generation, environment_id, template)) => Ok(Some(OperationRef {
                environment_id,
                template,
                lab_id,
                generation,
                done: false,
                goal: DesiredState::Running,
            })),
        }
    }
}

impl EnvironmentTx {
    pub async fn remember_request(&mut self, caller: &Caller, request: &str) -> Result<()> {
        if let Some(key) = &caller.idempotency_key {
            let insert = sqlx::query(
                "INSERT INTO idempotency_keys (key, request, lab_id, generation) VALUES ($1, $2, $3, $4)",
            );
            let insert = insert.bind(key).bind(request).bind(self.lab.lab_id.as_str());
            insert.bind(self.lab.generation).execute(self.tx.sql()).await?;
        }
        Ok(())
    }
}
