//! Waits for a recorded request's outcome, and turns it into the answer.
//!
//! A start is waited for as long as its host answers: the host enforces the startup budget, which
//! does not count time in its queue. A stop or removal is waited for within the teardown budget.

use std::time::Duration;

use axum::{
    Json,
    http::{StatusCode, header},
    response::IntoResponse,
};
use rootnode_proto::code;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::{Answer, App, Problem, extract::Headers};
use crate::{
    domain::{DesiredState, Failure},
    store::{Environment, Notification, OperationRef, Outcome},
};

/// Guarantees progress when a notification is lost.
const POLL: Duration = Duration::from_secs(1);
/// A wait rides out a restart of PostgreSQL or of the host's agent, and then gives up.
const TROUBLE_PATIENCE: Duration = Duration::from_secs(10);

/// An environment whose operation is still under way.
#[derive(Serialize, ToSchema)]
pub struct Pending {
    #[serde(flatten)]
    environment: Environment,
    /// `TEARDOWN_PENDING` when the teardown budget ran out.
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'static str>,
}

pub async fn answer(
    app: &App,
    operation: &OperationRef,
    headers: &Headers,
    done: StatusCode,
) -> Answer {
    let id = operation.environment_id;
    let outcome = if headers.respond_async() { None } else { Some(outcome(app, operation).await?) };
    let environment = app.store.environment(id).await.map_err(Problem::of(id))?;
    let location = [(header::LOCATION, format!("/environments/{id}"))];
    let problem = match outcome {
        None => {
            let pending = Json(Pending { environment, code: None, detail: None });
            let applied = [("preference-applied", "respond-async")];
            return Ok((StatusCode::ACCEPTED, location, applied, pending).into_response());
        }
        Some(Outcome::Done) => return Ok((done, location, Json(environment)).into_response()),
        Some(Outcome::HostDown(host)) if operation.goal == DesiredState::Running => {
            let detail = format!(
                "The lab host {host} does not answer. The request stands, and goes on when it does."
            );
            Problem::new(StatusCode::GATEWAY_TIMEOUT, "HOST_UNREACHABLE", detail)
        }
        Some(Outcome::Pending | Outcome::HostDown(_)) => {
            let detail =
                Some("The host has not confirmed it yet. It goes on by itself; repeat to wait.");
            let pending = Json(Pending { environment, code: Some("TEARDOWN_PENDING"), detail });
            return Ok((StatusCode::ACCEPTED, location, pending).into_response());
        }
        Some(Outcome::Failed(failure)) => failed(&failure),
        Some(Outcome::Superseded) => {
            let detail =
                format!("A later request took over. The environment is {}.", environment.status);
            Problem::new(StatusCode::CONFLICT, "SUPERSEDED", detail)
        }
    };
    Err(problem.about(id))
}

async fn outcome(app: &App, operation: &OperationRef) -> Answer<Outcome> {
    let mut wakes = app.store.subscribe(Notification::Environment(operation.environment_id));
    let budget = app.policy.get().teardown_budget(&operation.template);
    let deadline = (operation.goal != DesiredState::Running).then(|| Instant::now() + budget);
    let mut untroubled = Instant::now();
    loop {
        let left = deadline.map_or(POLL, |deadline| deadline.duration_since(Instant::now()));
        match app.store.outcome(operation).await {
            Ok(Outcome::Pending) if !left.is_zero() => untroubled = Instant::now(),
            Ok(Outcome::HostDown(_)) | Err(_)
                if !left.is_zero() && untroubled.elapsed() < TROUBLE_PATIENCE => {}
            settled => return settled.map_err(Problem::of(operation.environment_id)),
        }
        wakes.next(left.min(POLL)).await;
    }
}

fn failed(Failure { code, detail }: &Failure) -> Problem {
    if code == code::SAVE_FAILED {
        let advice = "The lab is kept, stopped. Repeat the request once the cause is fixed, or give its \
                      work up: reset with {\"clean\": true}, or destroy with ?discard_work=true.";
        return Problem::new(StatusCode::CONFLICT, code, format!("{advice} Cause: {detail}"));
    }
    let status = match code.as_str() {
        code::STARTUP_BUDGET_EXCEEDED => StatusCode::GATEWAY_TIMEOUT,
        code::NO_SUBNET | code::FIREWALL_UNAVAILABLE | code::USERNS_UNAVAILABLE => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        _ => StatusCode::BAD_GATEWAY,
    };
    let advice =
        "The lab failed. Once the cause is fixed, resume, reset or destroy the environment.";
    Problem::new(status, code, format!("{advice} Cause: {detail}"))
}
