//! A whole class at once.

use std::{collections::HashSet, time::Duration};

use axum::{
    Json,
    extract::{FromRequestParts, Path, State},
    http::request::Parts,
};
use chrono::Utc;
use rootnode_api::{
    Cohort, DestroyOptions, Extension, Problem, ResetOptions, StateCohort, StateOptions, Stated,
};
use tokio::time::{Instant, sleep};
use utoipa::IntoParams;

use super::{
    app::{Answer, App, Shared},
    extract::{Body, Headers, OptionalBody, Query},
    idle, problem,
};
use crate::{
    config,
    domain::cohort::{Action, Roster},
    service::{self, cohorts},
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
            _ => Err(problem::invalid(format_args!("A cohort's name is {}.", config::NAME_RULE))),
        }
    }
}

/// State a cohort
///
/// Each student gets an environment unless they have one. It is safe to repeat.
#[utoipa::path(put, path = "/cohorts/{name}", tag = "cohorts", operation_id = "put_cohort",
    params(Name, Headers, StateOptions), request_body = StateCohort,
    responses((status = 200, description = "The cohort, or a dry run's forecast", body = Stated)),
)]
pub async fn state(
    State(app): Shared,
    Name(name): Name,
    headers: Headers,
    Query(options): Query<StateOptions>,
    Body(body): Body<StateCohort>,
) -> Answer<Json<Stated>> {
    if !(1..=MAX_STUDENTS).contains(&body.student_ids.len()) {
        return Err(problem::invalid(format_args!(
            "student_ids must list 1 to {MAX_STUDENTS} students."
        )));
    }
    let year = chrono::TimeDelta::days(366);
    if body.ends_at.flatten().is_some_and(|end| end <= Utc::now() || end > Utc::now() + year * 10) {
        return Err(problem::invalid("ends_at must be in the future, by at most ten years."));
    }
    let policy = app.policy.get();
    let earlier = app.store.cohort_template(&name).await?;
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
        Stated::DryRun(cohorts::forecast(&app.store, &roster, &policy).await?)
    } else {
        cohorts::state(&app.store, &roster, &headers.caller().actor).await?;
        Stated::Cohort(acted_on(&app, &name).await?.0)
    };
    Ok(Json(stated))
}

/// List the cohorts
#[utoipa::path(get, path = "/cohorts", tag = "cohorts", operation_id = "list_cohorts",
    responses((status = 200, description = "Every cohort, without its students", body = Vec<Cohort>)),
)]
pub async fn list(State(app): Shared) -> Answer<Json<Vec<Cohort>>> {
    Ok(Json(app.store.cohorts(None).await?))
}

/// Read a cohort's progress and links
#[utoipa::path(get, path = "/cohorts/{name}", tag = "cohorts", operation_id = "get_cohort",
    params(Name),
    responses((status = 200, description = "The cohort", body = Cohort)),
)]
pub async fn read(State(app): Shared, Name(name): Name) -> Answer<Json<Cohort>> {
    Ok(Json(app.store.cohort(&name).await?))
}

/// Try again for the students who failed
#[utoipa::path(post, path = "/cohorts/{name}/retry", tag = "cohorts", operation_id = "retry_cohort",
    params(Name, Headers),
    responses((status = 200, description = "The cohort", body = Cohort)),
)]
pub async fn retry(State(app): Shared, Name(name): Name, headers: Headers) -> Answer<Json<Cohort>> {
    ask(&app, &name, Action::Retry, &headers).await
}

/// Reset every student's environment
#[utoipa::path(post, path = "/cohorts/{name}/reset", tag = "cohorts", operation_id = "reset_cohort",
    params(Name, Headers), request_body = Option<ResetOptions>,
    responses((status = 200, description = "The cohort", body = Cohort)),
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
#[utoipa::path(delete, path = "/cohorts/{name}", tag = "cohorts", operation_id = "end_cohort",
    params(Name, Headers, DestroyOptions),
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
#[utoipa::path(post, path = "/cohorts/{name}/extend", tag = "cohorts", operation_id = "extend_cohort",
    params(Name, Headers), request_body = Extension,
    responses((status = 200, description = "The cohort", body = Cohort)),
)]
pub async fn extend(
    State(app): Shared,
    Name(name): Name,
    headers: Headers,
    Body(extension): Body<Extension>,
) -> Answer<Json<Cohort>> {
    cohorts::extend(&app.store, &name, idle::duration(&extension)?, &headers.caller().actor)
        .await?;
    Ok(Json(app.store.cohort(&name).await?))
}

async fn ask(app: &App, name: &str, action: Action, headers: &Headers) -> Answer<Json<Cohort>> {
    cohorts::order(&app.store, name, action, &headers.caller()).await?;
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
