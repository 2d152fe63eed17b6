//! Keeping an environment from the reaper.

use std::time::Duration;

use axum::{Json, extract::State};
use rootnode_api::{Environment, Extension};

use super::{
    app::{Answer, Shared},
    extract::{Body, Headers, Id},
    problem,
};
use crate::{domain::expiry::LONGEST_EXTENSION, service};

/// Say that the student is at work
///
/// The idle clock starts again.
#[utoipa::path(post, path = "/environments/{id}/activity", tag = "environments", operation_id = "record_environment_activity",
    params(Id),
    responses((status = 200, description = "The environment, with its new `destroy_at`", body = Environment)),
)]
pub async fn activity(State(app): Shared, Id(id): Id) -> Answer<Json<Environment>> {
    service::record_activity(&app.store, id).await.map_err(problem::of(id))?;
    Ok(Json(app.store.environment(id).await?))
}

pub fn duration(extension: &Extension) -> Answer<Duration> {
    let duration = Some(extension.duration).filter(|duration| *duration <= LONGEST_EXTENSION);
    duration.ok_or_else(|| problem::invalid("duration is at most a year."))
}

/// Keep the environment for a while, even if idle
///
/// It never brings `destroy_at` closer, and never moves it past `max_lifetime` or its cohort's end.
#[utoipa::path(post, path = "/environments/{id}/extend", tag = "environments", operation_id = "extend_environment",
    params(Id, Headers), request_body = Extension,
    responses((status = 200, description = "The environment, with its new `destroy_at`", body = Environment)),
)]
pub async fn extend(
    State(app): Shared,
    Id(id): Id,
    headers: Headers,
    Body(extension): Body<Extension>,
) -> Answer<Json<Environment>> {
    let duration = duration(&extension)?;
    service::extend(&app.store, id, duration, &headers.caller().actor)
        .await
        .map_err(problem::of(id))?;
    Ok(Json(app.store.environment(id).await?))
}
