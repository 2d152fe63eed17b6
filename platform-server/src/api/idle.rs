//! Keeping an environment from the reaper.

use std::time::Duration;

use axum::{Json, extract::State};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    Answer, Problem, Shared,
    extract::{Body, Headers, Id},
};
use crate::store::Environment;

const LONGEST_EXTENSION: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Say that the student is at work
///
/// The idle clock starts again.
#[utoipa::path(post, path = "/environments/{id}/activity", params(Id), responses(
    (status = 200, description = "The environment, with its new `destroy_at`", body = Environment),
))]
pub async fn activity(State(app): Shared, Id(id): Id) -> Answer<Json<Environment>> {
    app.store.record_activity(id).await.map_err(Problem::of(id))?;
    Ok(Json(app.store.environment(id).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    /// From now, and at most a year.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String, example = "8h")]
    duration: Duration,
}

impl Extension {
    pub fn duration(&self) -> Answer<Duration> {
        let duration = Some(self.duration).filter(|duration| *duration <= LONGEST_EXTENSION);
        duration.ok_or_else(|| Problem::invalid("duration is at most a year."))
    }
}

/// Keep the environment for a while, even if idle
///
/// It never brings `destroy_at` closer, and never moves it past `max_lifetime` or its cohort's end.
#[utoipa::path(post, path = "/environments/{id}/extend", params(Id, Headers), request_body = Extension, responses(
    (status = 200, description = "The environment, with its new `destroy_at`", body = Environment),
))]
pub async fn extend(
    State(app): Shared,
    Id(id): Id,
    headers: Headers,
    Body(extension): Body<Extension>,
) -> Answer<Json<Environment>> {
    let duration = extension.duration()?;
    app.store.extend(id, duration, &headers.caller().actor).await.map_err(Problem::of(id))?;
    Ok(Json(app.store.environment(id).await?))
}
