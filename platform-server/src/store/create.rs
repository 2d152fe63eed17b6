//! A new environment with its first lab.

use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use uuid::Uuid;

use super::{
    Caller, Error, Result, Store, Ticket, Wake, in_time,
    locked::{Lab, Locked},
};
use crate::config::Template;

/// 256 bits.
const TOKEN_LEN: usize = 43;

/// `rand::rng` is ChaCha12, seeded by the operating system.
pub(super) fn routing_token() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), TOKEN_LEN)
}

pub struct NewEnvironment<'a> {
    pub student_id: &'a str,
    /// As the request gave it, so that a repeat is still one after the default changes.
    pub asked_template: Option<&'a str>,
    pub template_name: &'a str,
    pub template: &'a Template,
}

impl Store {
    pub async fn create(&self, new: &NewEnvironment<'_>, caller: &Caller) -> Result<Ticket> {
        in_time(async {
            let mut tx = self.pool.begin().await?;
            let request = json!(["create", new.student_id, new.asked_template]).to_string();
            if let Some(ticket) = caller.repeat_of(&mut tx, &request).await? {
                return Ok(ticket);
            }
            // The unique index is the guarantee. The lock lets a loser name the winner.
            sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended('student ' || $1, 0))")
                .bind(new.student_id)
                .execute(&mut *tx)
                .await?;
            let live = sqlx::query_scalar(
                "SELECT environment_id FROM environments WHERE student_id = $1 AND status <> 'destroyed'",
            );
            if let Some(id) = live.bind(new.student_id).fetch_optional(&mut *tx).await? {
                return Err(Error::StudentHasOne(id));
            }

            let (id, idle) = (Uuid::new_v4(), new.template.idle);
            let (lab_id, host) = Lab::insert(&mut tx, id, &new.template.spec).await?;
            // The lab's columns are filled in when `Locked` commits.
            sqlx::query(
                "INSERT INTO environments
                   (environment_id, student_id, routing_token, template, lab_id, lab_host_id,
                    idle_after, abandoned_after, max_lifetime,
                    image_ref, cpu_limit, mem_limit_mb, pids_limit, storage_limit_mb)
                 VALUES ($1, $2, $3, $4, $5, $6, make_interval(secs => $7), make_interval(secs => $8),
                         make_interval(secs => $9), '', 0, 0, 0, 0)",
            )
            .bind(id)
            .bind(new.student_id)
.bind(routing_token())
            .bind(new.template_name)
            .bind(lab_id.as_str())
            .bind(&host)
            .bind(idle.idle_after.as_secs_f64())
            .bind(idle.abandoned_after.map(|after| after.as_secs_f64()))
            .bind(idle.max_lifetime.map(|after| after.as_secs_f64()))
            .execute(&mut *tx)
            .await?;

            let mut locked = Locked::open(tx, id).await?;
            let detail = json!({ "to": locked.status, "lab_id": lab_id, "template": new.template_name });
            locked.event("provision_requested", &caller.actor, detail).await?;
            locked.wakes.push(Wake::Host(host));
            caller.remember(&mut locked, &request).await?;
            let ticket = locked.ticket();
            locked.commit().await?;
            Ok(ticket)
        })
        .await
    }
}
