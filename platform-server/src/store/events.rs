//! The audit trail.

use rootnode_api::{Event, EventDetail, EventType, revealed};
use rootnode_proto::LabId;
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::types::Json;
use uuid::Uuid;

use super::{
    handle::{Store, one},
    origin::Origin,
    tx::Tx,
};
use crate::error::Result;

/// The actor of what follows from a host's report, and of a call that names none.
pub const SYSTEM: &str = "system";
pub const REAPER: &str = "reaper";

#[derive(Serialize)]
pub struct NewEvent {
    pub environment_id: Uuid,
    pub event_type: EventType,
    pub actor: String,
    pub detail: EventDetail,
}

/// With what a `read` key is not shown, whoever causes the write.
pub fn stored(events: impl Serialize) -> Value {
    revealed(|| json!(events))
}

impl Tx {
    pub async fn insert_events(&mut self, events: &[NewEvent]) -> Result<()> {
        let insert = sqlx::query!(
            "INSERT INTO environment_events (environment_id, event_type, actor, detail, key_name, request_id)
             SELECT *, $2, $3
             FROM jsonb_to_recordset($1) AS e (environment_id uuid, event_type text, actor text, detail jsonb)",
            stored(events),
            Origin::key_name(),
            Origin::request_id()
        );
        Ok(insert.execute(self.sql()).await.map(drop)?)
    }
}

impl Store {
    /// Does nothing unless the lab is a student's, and on this host.
    pub async fn insert_lab_event(
        &self,
        host: &str,
        lab: &LabId,
        event: EventType,
        detail: &EventDetail,
    ) -> Result<()> {
        let insert = sqlx::query!(
            "INSERT INTO environment_events (environment_id, event_type, actor, detail)
             SELECT environment_id, $3, $4, $5 FROM labs
             WHERE lab_host_id = $1 AND lab_id = $2 AND released_at IS NULL AND environment_id IS NOT NULL",
            host,
            lab.as_str(),
            event.to_string(),
            SYSTEM,
            stored(detail)
        );
        one(insert.execute(self.pool())).await.map(drop)
    }

    /// Oldest first.
    pub async fn events(&self, id: Uuid, after: i64, limit: u32) -> Result<Vec<Event>> {
        let query = sqlx::query!(
            r#"SELECT id, event_type AS "event_type: EventType", actor, key_name, request_id,
                      detail AS "detail: Json<EventDetail>", created_at
               FROM environment_events WHERE environment_id = $1 AND id > $2 ORDER BY id LIMIT $3"#,
            id,
            after,
            i64::from(limit)
        );
        let query = query.map(|row| Event {
            id: row.id,
            environment_id: id,
            event_type: row.event_type,
            actor: row.actor,
            key_name: row.key_name,
            request_id: row.request_id,
            detail: row.detail.map(|Json(detail)| detail),
            created_at: row.created_at,
        });
        one(query.fetch_all(self.pool())).await
    }
}
