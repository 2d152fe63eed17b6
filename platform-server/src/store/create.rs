//! A new environment with its first lab.

use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;
use uuid::Uuid;

use super::{
    Caller, Error, Result, Store, Ticket, in_time,
    locked::{Locked, Tx},
    supply::Order,
};
use crate::{
    config::{Policy, Template},
    lifecycle::Status,
};

/// 256 bits.
const TOKEN_LEN: usize = 43;

/// `rand::rng` is ChaCha12, seeded by the operating system.
pub(super) fn routing_token() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), TOKEN_LEN)
}

pub struct NewEnvironment<'a> {
    pub student_id: &'a str,
    /// As the request gave it, so that a repeat is still one after the default changes.
    pub template: Option<&'a str>,
}

/// The template of this name, or the default one.
pub fn template_named<'a>(
    policy: &'a Policy,
    name: Option<&str>,
) -> Result<(&'a str, &'a Template)> {
    let name = name.unwrap_or(&policy.default_template);
    let found =
        policy.templates.get_key_value(name).map(|(name, template)| (name.as_str(), template));
    found.ok_or_else(|| {
        let known = policy.templates.keys().cloned().collect::<Vec<_>>().join(", ");
        Error::UnknownTemplate { name: name.into(), known }
    })
}

impl Store {
    pub async fn create(
        &self,
        new: &NewEnvironment<'_>,
        policy: &Policy,
        caller: &Caller,
    ) -> Result<Ticket> {
        in_time(async {
            let mut tx = self.pool.begin().await?;
            let request = json!(["create", new.student_id, new.template]).to_string();
            if let Some(ticket) = caller.repeat_of(&mut tx, &request).await? {
                return Ok(ticket);
            }
            if let Some(id) = live_environment(&mut tx, new.student_id).await? {
                return Err(Error::StudentHasOne(id));
            }
            let mut locked = insert(tx, new, policy, &caller.actor).await?;
            caller.remember(&mut locked, &request).await?;
            let ticket = locked.ticket();
            locked.commit().await?;
            Ok(ticket)
        })
        .await
    }
}

/// Holds the student's slot until the transaction ends. The unique index is the guarantee, and this
/// lock lets a loser name the winner.
pub(super) async fn live_environment(tx: &mut Tx, student_id: &str) -> Result<Option<Uuid>> {
    sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended('student ' || $1, 0))")
        .bind(student_id)
        .execute(&mut **tx)
        .await?;
    let live = sqlx::query_scalar(
        "SELECT environment_id FROM environments WHERE student_id = $1 AND status <> 'destroyed'",
    );
    Ok(live.bind(student_id).fetch_optional(&mut **tx).await?)
}

pub(super) async fn insert(
    mut tx: Tx,
    new: &NewEnvironment<'_>,
    policy: &Policy,
    actor: &str,
) -> Result<Locked> {
    let (name, template) = template_named(policy, new.template)?;
    let (id, idle, mut wakes) = (Uuid::new_v4(), template.idle, Vec::new());
    let order = Order {
        environment: id,
        student_id: new.student_id,
        template: name,
        spec: &template.spec,
        opened_late: template.keep_opened_late,
        replaces: None,
    };
    let lab = order.fill(&mut tx, &mut wakes).await?;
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
    .bind(name)
    .bind(lab.lab_id.as_str())
    .bind(&lab.lab_host_id)
    .bind(idle.idle_after.as_secs_f64())
    .bind(idle.abandoned_after.map(|after| after.as_secs_f64()))
    .bind(idle.max_lifetime.map(|after| after.as_secs_f64()))
    .execute(&mut *tx)
    .await?;

    let status = Status::Requested;
    let detail = json!({ "to": status, "lab_id": lab.lab_id, "template": name });
    let mut locked = Locked::new(tx, id, new.student_id.into(), status, name.into(), lab, wakes);
    locked.event("provision_requested", actor, detail);
    locked.start_if_warm();
    Ok(locked)
}
