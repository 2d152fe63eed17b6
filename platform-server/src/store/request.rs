//! Reset, suspend, resume and destroy. Each writes intent and returns; no host is waited for.

use rootnode_proto::labhost::LabSpec;
use serde_json::json;
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{
    Error, Result, Store, Ticket, idle, in_time,
    locked::{Locked, SYSTEM},
};
use crate::{
    config::Policy,
    lifecycle::{self, Goal, Plan, Request},
};

pub struct Caller {
    pub actor: String,
    pub idempotency_key: Option<String>,
}

impl Caller {
    pub fn new(actor: Option<String>, idempotency_key: Option<String>) -> Self {
        Self { actor: actor.unwrap_or_else(|| SYSTEM.into()), idempotency_key }
    }

    /// The ticket of an earlier request with this key. Two at once take turns.
    pub(super) async fn repeat_of(
        &self,
        connection: &mut PgConnection,
        request: &str,
    ) -> Result<Option<Ticket>> {
        let Some(key) = &self.idempotency_key else { return Ok(None) };
        sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended('key ' || $1, 0))")
            .bind(key)
            .execute(&mut *connection)
            .await?;
        let earlier: Option<(String, String, Uuid, String)> = sqlx::query_as(
            "SELECT k.request, k.lab_id, e.environment_id, e.template
             FROM idempotency_keys k JOIN labs l USING (lab_id) JOIN environments e USING (environment_id)
             WHERE k.key = $1",
        )
        .bind(key)
        .fetch_optional(connection)
        .await?;
        match earlier {
            None => Ok(None),
            Some((other, ..)) if other != request => Err(Error::KeyReused),
            Some((_, lab_id, environment_id, template)) => Ok(Some(Ticket {
                environment_id,
                template,
                lab_id,
                generation: 1,
                goal: Goal::Running,
            })),
        }
    }

    pub(super) async fn remember(&self, locked: &mut Locked, request: &str) -> Result<()> {
        if let Some(key) = &self.idempotency_key {
            sqlx::query("INSERT INTO idempotency_keys (key, request, lab_id) VALUES ($1, $2, $3)")
                .bind(key)
                .bind(request)
                .bind(locked.lab.lab_id.as_str())
                .execute(&mut *locked.tx)
                .await?;
        }
        Ok(())
    }
}

impl Store {
    pub async fn request(
        &self,
        id: Uuid,
        request: Request,
        policy: &Policy,
        caller: &Caller,
    ) -> Result<Ticket> {
        in_time(async {
            let mut tx = self.pool.begin().await?;
            // The other requests need no key, since repeating them does nothing.
            let keyed = (request == Request::Reset).then(|| json!(["reset", id]).to_string());
            if let Some(keyed) = &keyed
                && let Some(ticket) = caller.repeat_of(&mut tx, keyed).await?
            {
                return Ok(ticket);
            }
            let mut locked = Locked::open(tx, id).await?;
            let lab = &locked.lab;
            let reusable = lab.goal == Goal::Stopped && lab.facts.container_id.is_some();
            let step = match lifecycle::plan(locked.status, lab.goal, reusable, request) {
                Plan::Illegal => return Err(Error::Illegal(locked.status)),
                Plan::Nothing => return Ok(locked.ticket()),
                Plan::Want(goal, step) => {
                    locked.want_current(goal).await?;
                    step
                }
                Plan::Replace(step) => {
                    let spec = next_spec(&mut locked, policy).await?;
                    locked.replace_lab(&spec).await?;
                    step
                }
            };
            locked.step(step, &caller.actor, json!({})).await?;
            if locked.lab.goal == Goal::Running {
                // Or a start that fails would be reaped at once, for the idleness before it.
                idle::restart_clock(&mut locked.tx, id).await?;
            }
            if let Some(keyed) = &keyed {
                caller.remember(&mut locked, keyed).await?;
            }
            let ticket = locked.ticket();
            locked.commit().await?;
            Ok(ticket)
        })
        .await
    }
}

/// The template as it is now, or the old lab's spec if the template is gone.
async fn next_spec(locked: &mut Locked, policy: &Policy) -> Result<LabSpec> {
    if let Some(template) = policy.templates.get(&locked.template) {
        return Ok(template.spec.clone());
    }
    let query = sqlx::query_scalar("SELECT spec FROM labs WHERE lab_id = $1");
    let Json(spec) = query.bind(locked.lab.lab_id.as_str()).fetch_one(&mut *locked.tx).await?;
    Ok(spec)
}
