//! Create, reset, suspend, resume and destroy. Each records its intent and then waits for the
//! outcome, so a caller who hangs up cancels nothing.

use std::time::Duration;

use axum::{extract::State, http::StatusCode};
use rootnode_api::{CreateEnvironment, DestroyOptions, Environment, Pending, ResetOptions, Text};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{
    app::{Answer, App, Shared},
    extract::{Body, Headers, Id, OptionalBody, Query},
    problem, wait,
};
use crate::{
    domain::Request,
    error::{Error, Result},
    service::{self, NewEnvironment},
    store::OperationRef,
};

/// Long enough for a host to come back after its agent or this server has restarted.
const PLACEMENT_PATIENCE: Duration = Duration::from_secs(3);

/// Create an environment
#[utoipa::path(post, path = "/environments", tag = "environments", operation_id = "create_environment",
    params(Headers), request_body = CreateEnvironment,
    responses(
        (status = 201, description = "It is running", body = Environment),
        (status = 202, description = "It is recorded and goes on", body = Pending),
    ),
)]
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
#[utoipa::path(post, path = "/environments/{id}/reset", tag = "environments", operation_id = "reset_environment",
    params(Id, Headers), request_body = Option<ResetOptions>,
    responses(
        (status = 200, description = "The new lab is running", body = Environment),
        (status = 202, description = "It is recorded and goes on", body = Pending),
    ),
)]
pub async fn reset(
    State(app): Shared,
    Id(id): Id,
    headers: Headers,
    OptionalBody(ResetOptions { clean }): OptionalBody<ResetOptions>,
) -> Answer {
    operate(&app, id, Request::Reset { clean }, &headers).await
}

/// Stop the lab and keep its files
#[utoipa::path(post, path = "/environments/{id}/suspend", tag = "environments", operation_id = "suspend_environment",
    params(Id, Headers),
    responses(
        (status = 200, description = "The lab is stopped", body = Environment),
        (status = 202, description = "It is recorded and goes on", body = Pending),
    ),
)]
pub async fn suspend(State(app): Shared, Id(id): Id, headers: Headers) -> Answer {
    operate(&app, id, Request::Suspend, &headers).await
}

/// Start a suspended or failed environment
///
/// It gets its container back where that still exists, and otherwise a fresh lab.
#[utoipa::path(post, path = "/environments/{id}/resume", tag = "environments", operation_id = "resume_environment",
    params(Id, Headers),
    responses(
        (status = 200, description = "It is running", body = Environment),
        (status = 202, description = "It is recorded and goes on", body = Pending),
    ),
)]
pub async fn resume(State(app): Shared, Id(id): Id, headers: Headers) -> Answer {
    operate(&app, id, Request::Resume, &headers).await
}

/// Destroy the environment
///
/// It wins over any operation in flight. The record stays, for audit.
#[utoipa::path(delete, path = "/environments/{id}", tag = "environments", operation_id = "destroy_environment",
    params(Id, Headers, DestroyOptions),
    responses(
        (status = 200, description = "Everything is confirmed gone", body = Environment),
        (status = 202, description = "It is recorded and goes on", body = Pending),
    ),
)]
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
    wait::answer(app, &operation.map_err(problem::of(id))?, headers, StatusCode::OK).await
}

async fn retry_while_no_host<F>(record: impl Fn() -> F) -> Result<OperationRef>
where
    F: Future<Output = Result<OperationRef>>,
{
    let began = Instant::now();
    loop {
        match record().await {
            Err(Error::NoHost(_)) if began.elapsed() < PLACEMENT_PATIENCE => {
                sleep(Duration::from_millis(100)).await;
            }
            outcome => return outcome,
        }
    }
}
