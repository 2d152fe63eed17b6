//! Create, reset, suspend, resume and destroy. Each records its intent and then waits for the
//! outcome, so a caller who hangs up cancels nothing.

use std::time::Duration;

use axum::{extract::State, http::StatusCode};
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::{
    Answer, App, Problem, Shared,
    extract::{Body, Headers, Id, OptionalBody, Query, Text},
    wait::{self, Pending},
};
use crate::{
    domain::Request,
    service::{self, NewEnvironment},
    store::{self, Environment, OperationRef},
};

/// Long enough for a host to come back after its agent or this server has restarted.
const PLACEMENT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateEnvironment {
    /// Your own id for the student. It is not checked against any roster.
    student_id: Text,
    /// A template of the resource policy. The default is its `default_template`.
    template: Option<Text>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ResetOptions {
    /// Save nothing, and delete the student's kept work of this template.
    pub clean: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DestroyOptions {
    /// Do not save the lab's kept paths. An earlier archive stays.
    #[serde(default)]
    pub discard_work: bool,
}

/// Create an environment
#[utoipa::path(post, path = "/environments", params(Headers), request_body = CreateEnvironment, responses(
    (status = 201, description = "It is running", body = Environment),
    (status = 202, description = "It is recorded and goes on", body = Pending),
))]
pub async fn create(
    State(app): Shared,
    headers: Headers,
    Body(body): Body<CreateEnvironment>,
) -> Answer {
    let (policy, caller) = (app.policy.get(), headers.caller());
    let template = body.template.as_ref().map(Text::as_str);
    let new = NewEnvironment { student_id: &body.student_id.0, template };
    let operation =
        retry_while_no_host(|| service::create(&app.store, &new, &policy, &caller)).await?;
    wait::answer(&app, &operation, &headers, StatusCode::CREATED).await
}

/// Give the environment a fresh lab
///
/// Its id and routing token stay. The new lab is made from the template as it is now.
#[utoipa::path(post, path = "/environments/{id}/reset", params(Id, Headers), request_body = Option<ResetOptions>, responses(
    (status = 200, description = "The new lab is running", body = Environment),
    (status = 202, description = "It is recorded and goes on", body = Pending),
))]
pub async fn reset(
    State(app): Shared,
    Id(id): Id,
    headers: Headers,
    OptionalBody(ResetOptions { clean }): OptionalBody<ResetOptions>,
) -> Answer {
    operate(&app, id, Request::Reset { clean }, &headers).await
}

/// Stop the lab and keep its files
#[utoipa::path(post, path = "/environments/{id}/suspend", params(Id, Headers), responses(
    (status = 200, description = "The lab is stopped", body = Environment),
    (status = 202, description = "It is recorded and goes on", body = Pending),
))]
pub async fn suspend(State(app): Shared, Id(id): Id, headers: Headers) -> Answer {
    operate(&app, id, Request::Suspend, &headers).await
}

/// Start a suspended or failed environment
///
/// It gets its container back where that still exists, and otherwise a fresh lab.
#[utoipa::path(post, path = "/environments/{id}/resume", params(Id, Headers), responses(
    (status = 200, description = "It is running", body = Environment),
    (status = 202, description = "It is recorded and goes on", body = Pending),
))]
pub async fn resume(State(app): Shared, Id(id): Id, headers: Headers) -> Answer {
    operate(&app, id, Request::Resume, &headers).await
}

/// Destroy the environment
///
/// It wins over any operation in flight. The record stays, for audit.
#[utoipa::path(delete, path = "/environments/{id}", params(Id, Headers, DestroyOptions), responses(
    (status = 200, description = "Everything is confirmed gone", body = Environment),
    (status = 202, description = "It is recorded and goes on", body = Pending),
))]
pub async fn destroy(
    State(app): Shared,
    Id(id): Id,
    headers: Headers,
    Query(DestroyOptions { discard_work }): Query<DestroyOptions>,
) -> Answer {
    operate(&app, id, Request::Destroy { discard_work }, &headers).await
}

async fn operate(app: &App, id: Uuid, request: Request, headers: &Headers) -> Answer {
    let (policy, caller) = (app.policy.get(), headers.caller());
    let operation =
        retry_while_no_host(|| service::request(&app.store, id, request, &policy, &caller)).await;
    wait::answer(app, &operation.map_err(Problem::of(id))?, headers, StatusCode::OK).await
}

async fn retry_while_no_host<F>(record: impl Fn() -> F) -> store::Result<OperationRef>
where
    F: Future<Output = store::Result<OperationRef>>,
{
    let began = Instant::now();
    loop {
        match record().await {
            Err(store::Error::NoHost(_)) if began.elapsed() < PLACEMENT_PATIENCE => {
                sleep(Duration::from_millis(100)).await;
            }
            outcome => return outcome,
        }
    }
}
