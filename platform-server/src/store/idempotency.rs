//! Idempotency keys: which request each was first used for, and what that request asked of a lab.

use super::{
    environment_tx::EnvironmentTx,
    events::SYSTEM,
    handle::{Store, one},
    outcome::OperationRef,
    tx::Tx,
};
use crate::{
    domain::DesiredState,
    error::{Error, Result},
};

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
        self.lock_name(&format!("key {key}")).await?;
        let query = sqlx::query!(
            "SELECT k.request, k.lab_id, k.generation, e.environment_id, e.template
             FROM idempotency_keys k JOIN labs l USING (lab_id) JOIN environments e USING (environment_id)
             WHERE k.key = $1",
            key
        );
        match query.fetch_optional(self.sql()).await? {
            None => Ok(None),
            Some(earlier) if earlier.request != request => Err(Error::KeyReused),
            Some(earlier) => Ok(Some(OperationRef {
                environment_id: earlier.environment_id,
                template: earlier.template,
                lab_id: earlier.lab_id,
                generation: earlier.generation,
                done: false,
                desired: DesiredState::Running,
            })),
        }
    }
}

impl EnvironmentTx {
    pub async fn remember_request(&mut self, caller: &Caller, request: &str) -> Result<()> {
        let Some(key) = &caller.idempotency_key else { return Ok(()) };
        let insert = sqlx::query!(
            "INSERT INTO idempotency_keys (key, request, lab_id, generation) VALUES ($1, $2, $3, $4)",
            key,
            request,
            self.lab.lab_id.as_str(),
            self.lab.generation
        );
        Ok(insert.execute(self.tx.sql()).await.map(drop)?)
    }
}

impl Store {
    pub async fn forget_old_requests(&self) -> Result<()> {
        let delete = sqlx::query!(
            "DELETE FROM idempotency_keys WHERE created_at < now() - INTERVAL '7 days'"
        );
        one(delete.execute(self.pool())).await.map(drop)
    }
}
