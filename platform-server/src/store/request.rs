//! Reset, suspend, resume and destroy. Each writes intent and returns; no host is waited for.

use serde_json::json;
use sqlx::PgConnection;
use uuid::Uuid;

use super::{
    Error, Result, Store, Ticket, in_time,
    locked::{Locked, SYSTEM},
    work,
};
use crate::{
    config::Policy,
    lifecycle::{self, Change, Goal, LabState, Plan, Request},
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
        let earlier: Option<(String, String, i64, Uuid, String)> = sqlx::query_as(
            "SELECT k.request, k.lab_id, k.generation, e.environment_id, e.template
             FROM idempotency_keys k JOIN labs l USING (lab_id) JOIN environments e USING (environment_id)
             WHERE k.key = $1",
        )
        .bind(key)
        .fetch_optional(connection)
        .await?;
        match earlier {
            None => Ok(None),
            Some((other, ..)) if other != request => Err(Error::KeyReused),
            Some((_, lab_id, generation, environment_id, template)) => Ok(Some(Ticket {
                environment_id,
                template,
                lab_id,
                generation,
                done: false,
                goal: Goal::Running,
            })),
        }
    }

    pub(super) async fn remember(&self, locked: &mut Locked, request: &str) -> Result<()> {
        if let Some(key) = &self.idempotency_key {
            let insert = sqlx::query(
                "INSERT INTO idempotency_keys (key, request, lab_id, generation) VALUES ($1, $2, $3, $4)",
            );
            let insert = insert.bind(key).bind(request).bind(locked.lab.lab_id.as_str());
            insert.bind(locked.lab.generation).execute(&mut *locked.tx).await?;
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
            let keyed = match request {
                Request::Reset { clean } => Some(json!(["reset", id, clean]).to_string()),
                _ => None,
            };
            if let Some(keyed) = &keyed
                && let Some(ticket) = caller.repeat_of(&mut tx, keyed).await?
            {
                return Ok(ticket);
            }
            let mut locked = Locked::open(tx, id).await?;
            locked.request(request, policy, &caller.actor).await?;
            if let Some(keyed) = &keyed {
                caller.remember(&mut locked, keyed).await?;
            }
            let ticket = locked.ticket();
            // A repeat that changes nothing writes nothing.
            if !locked.events.is_empty() {
                locked.commit().await?;
            }
            Ok(ticket)
        })
        .await
    }
}

impl Locked {
    /// It has been tried and is silent. Just after the platform's own outage, it has not been tried.
    async fn host_is_down(&mut self) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT problem IS NOT NULL AND NOT host_is_up(up_at) FROM host_status WHERE lab_host_id = $1",
        );
        Ok(query.bind(&self.lab.lab_host_id).fetch_optional(&mut *self.tx).await? == Some(true))
    }

    pub(super) async fn request(
        &mut self,
        request: Request,
        policy: &Policy,
        actor: &str,
    ) -> Result<()> {
        let stranded = matches!(request, Request::Reset { .. }) && self.host_is_down().await?;
        let lab = &self.lab;
        let reusable = lab.goal == Goal::Stopped && lab.facts.container_id.is_some();
        let state = LabState { goal: lab.goal, reusable, saving: lab.saving, stranded };
        let (change, step) = match lifecycle::plan(self.status, state, request) {
            Plan::Illegal => return Err(Error::Illegal(self.status)),
            Plan::Nothing => return Ok(()),
            Plan::Do(change, step) => (change, step),
        };
        let detail = match (change, request) {
            (Change::Want(goal), _) => self.want(goal).await.map(|()| json!({}))?,
            (Change::Remove { discard_work }, _) => {
                self.remove_lab(discard_work).await?;
                json!({ "discard_work": discard_work })
            }
            (Change::Replace, Request::Reset { clean: true }) => {
                work::delete(&mut self.tx, &self.student_id, &self.template).await?;
                self.replace_lab(policy).await?;
                json!({ "clean": true })
            }
            (Change::Replace, _) if stranded => {
                let mut old = self.lab.clone();
                self.replace_lab(policy).await?;
                // It is saved aside when its host is back. Its generation has just been raised.
                if old.has_work() {
                    old.generation += 1;
                    old.want(&mut self.tx, Goal::Stopped, true).await?;
                }
                json!({ "left_host": old.lab_host_id })
            }
            (Change::Replace, _) => {
                if !(matches!(request, Request::Reset { .. }) && self.save_first().await?) {
                    self.replace_lab(policy).await?;
                }
                json!({})
            }
        };
        self.step(step, actor, detail);
        self.start_if_warm();
        // Or a start that fails would be reaped at once, for the idleness before it.
        self.active |= matches!(request, Request::Reset { .. } | Request::Resume);
        Ok(())
    }
}
