//! A whole class at once.

use std::{collections::HashSet, time::Duration};

use axum::{
    Json,
    extract::{FromRequestParts, Path, State},
    http::request::Parts,
    response::IntoResponse,
};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};
use tokio::time::{Instant, sleep};
use utoipa::{IntoParams, ToSchema};

use super::{
    Answer, App, Problem, Shared,
    extract::{Body, Headers, OptionalBody, Query, Text},
    idle::Extension,
    operations::{DestroyOptions, ResetOptions},
};
use crate::{
    config,
    domain::cohort::Action,
    service,
    store::{Cohort, Forecast, Roster},
};

const MAX_STUDENTS: usize = 10_000;
/// [`MAX_STUDENTS`] of the longest ids.
pub const MAX_BODY_BYTES: usize = 4 * 1024 * 1024;
/// A class of usual size has been acted on by then, so the answer has each student's outcome.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(IntoParams)]
#[into_params(names("name"), parameter_in = Path)]
pub struct Name(#[param(pattern = "^[A-Za-z0-9._-]{1,63}$")] String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        match Path::<String>::from_request_parts(parts, state).await {
            Ok(Path(name)) if config::is_name(&name) => Ok(Self(name)),
            _ => Err(Problem::invalid(format_args!("A cohort's name is {}.", config::NAME_RULE))),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StateCohort {
    #[schema(min_items = 1, max_items = 10000)]
    student_ids: Vec<Text>,
    /// The default is the cohort's own, or for a new one the policy's `default_template`.
    template: Option<Text>,
    /// Left out, an end that is still ahead stays. Null takes it away.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<DateTime<Utc>>)]
    ends_at: Option<Option<DateTime<Utc>>>,
    /// Destroy the environments of students who are no longer listed.
    #[serde(default)]
    destroy_removed: bool,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct StateOptions {
    /// Change nothing, and say what would be done.
    dry_run: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Stated {
    Cohort(Cohort),
    DryRun(Forecast),
}

/// State a cohort
///
/// Each student gets an environment unless they have one. It is safe to repeat.
#[utoipa::path(put, path = "/cohorts/{name}", operation_id = "state_cohort", params(Name, Headers, StateOptions),
    request_body = StateCohort, responses((status = 200, description = "The cohort, or a dry run's forecast", body = Stated)),
)]
pub async fn state(
    State(app): Shared,
    Name(name): Name,
    headers: Headers,
    Query(options): Query<StateOptions>,
    Body(body): Body<StateCohort>,
) -> Answer {
    if !(1..=MAX_STUDENTS).contains(&body.student_ids.len()) {
        return Err(Problem::invalid(format_args!(
            "student_ids must list 1 to {MAX_STUDENTS} students."
        )));
    }
    let year = chrono::TimeDelta::days(366);
    if body.ends_at.flatten().is_some_and(|end| end <= Utc::now() || end > Utc::now() + year * 10) {
        return Err(Problem::invalid("ends_at must be in the future, by at most ten years."));
    }
    let policy = app.policy.get();
    let earlier = app.store.cohorts(Some(&name)).await?.pop().map(|cohort| cohort.template);
    let asked = body.template.map(|template| template.0).or(earlier);
    let (template, _) = service::template_named(&policy, asked.as_deref())?;
    let mut seen = HashSet::new();
    let student_ids =
        body.student_ids.iter().map(|id| id.0.as_str()).filter(|id| seen.insert(*id)).collect();
    let roster = Roster {
        name: &name,
        template,
        student_ids,
        ends_at: body.ends_at,
        destroy_removed: body.destroy_removed,
    };

    let stated = if options.dry_run == Some(true) {
        let pool =
            app.store.pools(&policy).await?.into_iter().find(|pool| pool.template == template);
        Stated::DryRun(app.store.forecast(&roster, pool.map_or(0, |pool| pool.room)).await?)
    } else {
        app.store.state_cohort(&roster, &headers.caller().actor).await?;
        Stated::Cohort(acted_on(&app, &name).await?.0)
    };
    Ok(Json(stated).into_response())
}

/// List the cohorts
#[utoipa::path(get, path = "/cohorts", operation_id = "list_cohorts",
    responses((status = 200, description = "Every cohort, without its students", body = Vec<Cohort>)),
)]
pub async fn list(State(app): Shared) -> Answer<Json<Vec<Cohort>>> {
    Ok(Json(app.store.cohorts(None).await?))
}

/// Read a cohort's progress and links
#[utoipa::path(get, path = "/cohorts/{name}", operation_id = "read_cohort", params(Name),
    responses((status = 200, description = "The cohort", body = Cohort)),
)]
pub async fn read(State(app): Shared, Name(name): Name) -> Answer<Json<Cohort>> {
    Ok(Json(app.store.cohort(&name).await?))
}

/// Try again for the students who failed
#[utoipa::path(post, path = "/cohorts/{name}/retry", operation_id = "retry_cohort", params(Name, Headers),
    responses((status = 200, description = "The cohort", body = Cohort)),
)]
pub async fn retry(State(app): Shared, Name(name): Name, headers: Headers) -> Answer<Json<Cohort>> {
    ask(&app, &name, Action::Retry, &headers).await
}

/// Reset every student's environment
#[utoipa::path(post, path = "/cohorts/{name}/reset", operation_id = "reset_cohort", params(Name, Headers),
    request_body = Option<ResetOptions>, responses((status = 200, description = "The cohort", body = Cohort)),
)]
pub async fn reset(
    State(app): Shared,
    Name(name): Name,
    headers: Headers,
    OptionalBody(ResetOptions { clean }): OptionalBody<ResetOptions>,
) -> Answer<Json<Cohort>> {
    ask(&app, &name, if clean { Action::CleanReset } else { Action::Reset }, &headers).await
}

/// Destroy every student's environment
#[utoipa::path(delete, path = "/cohorts/{name}", operation_id = "end_cohort", params(Name, Headers, DestroyOptions),
    responses((status = 200, description = "The cohort", body = Cohort)),
)]
pub async fn end(
    State(app): Shared,
    Name(name): Name,
    headers: Headers,
    Query(DestroyOptions { discard_work }): Query<DestroyOptions>,
) -> Answer<Json<Cohort>> {
    ask(&app, &name, if discard_work { Action::Discard } else { Action::Destroy }, &headers).await
}

/// Keep every student's environment for a while
#[utoipa::path(post, path = "/cohorts/{name}/extend", operation_id = "extend_cohort", params(Name, Headers),
    request_body = Extension, responses((status = 200, description = "The cohort", body = Cohort)),
)]
pub async fn extend(
    State(app): Shared,
    Name(name): Name,
    headers: Headers,
    Body(extension): Body<Extension>,
) -> Answer<Json<Cohort>> {
    app.store.extend_cohort(&name, extension.duration()?, &headers.caller().actor).await?;
    Ok(Json(app.store.cohort(&name).await?))
}

async fn ask(app: &App, name: &str, action: Action, headers: &Headers) -> Answer<Json<Cohort>> {
    app.store.ask_cohort(name, action, &headers.caller()).await?;
    acted_on(app, name).await
}

async fn acted_on(app: &App, name: &str) -> Answer<Json<Cohort>> {
    let began = Instant::now();
    let pending = |cohort: &Cohort| cohort.counts.pending > 0;
    while began.elapsed() < PATIENCE && app.store.cohorts(Some(name)).await?.iter().any(pending) {
        sleep(Duration::from_millis(50)).await;
    }
    Ok(Json(app.store.cohort(name).await?))
}
