//! Waits for a recorded request's outcome, and turns it into the answer.
//!
//! A stop or removal is waited for within the teardown budget, and so is a start that is held up by
//! one. Any other start is waited for while its host answers: the host enforces the startup budget,
//! which does not count time in its queue.

use std::time::Duration;

use axum::{
    Json,
    http::{StatusCode, header},
    response::IntoResponse,
};
use rootnode_api::{ErrorCode, Pending, Problem};
use rootnode_platform::Notification;
use tokio::time::Instant;

use super::{
    app::{Answer, App},
    extract::Headers,
    problem,
};
use crate::{
    domain::{DesiredState, Failure, outcome::Outcome},
    store::OperationRef,
};

/// Guarantees progress when a notification is lost.
const POLL: Duration = Duration::from_secs(1);
/// A wait rides out a restart of PostgreSQL or of the host's agent, and then gives up.
const TROUBLE_PATIENCE: Duration = Duration::from_secs(10);
/// Beyond its budgets, a start may take this long to pull its image and wait for its turn.
const LONGEST_QUEUE: Duration = Duration::from_secs(60 * 60);

pub async fn answer(
    app: &App,
    operation: &OperationRef,
    headers: &Headers,
    done: StatusCode,
) -> Answer {
    let id = operation.environment_id;
    let outcome = if headers.respond_async() { None } else { Some(outcome(app, operation).await?) };
    let environment = app.store.environment(id).await.map_err(problem::of(id))?;
    let location = [(header::LOCATION, format!("/environments/{id}"))];
    let problem = match outcome {
        None => {
            let pending = Json(Pending { environment, code: None, detail: None });
            let applied = [("preference-applied", "respond-async")];
            return Ok((StatusCode::ACCEPTED, location, applied, pending).into_response());
        }
        Some(Outcome::Done) => return Ok((done, location, Json(environment)).into_response()),
        Some(Outcome::HostDown(host)) if operation.desired == DesiredState::Running => {
            let detail = format!(
                "The lab host {host} does not answer. The request stands, and goes on when it does."
            );
            Problem::new(StatusCode::GATEWAY_TIMEOUT, ErrorCode::HostUnreachable, detail)
        }
        Some(unfinished @ (Outcome::Pending | Outcome::HostDown(_) | Outcome::Blocked(_))) => {
            let cause = match unfinished {
                Outcome::Blocked(blocked) => format!("The lab is {blocked}."),
                _ => "The host has not confirmed it yet.".into(),
            };
            if operation.desired != DesiredState::Running {
                let detail = Some(format!("{cause} It goes on by itself; repeat to wait."));
                let pending =
                    Pending { environment, code: Some(ErrorCode::TeardownPending), detail };
                return Ok((StatusCode::ACCEPTED, location, Json(pending)).into_response());
            }
            let detail = format!("{cause} The request stands, and goes on by itself.");
            Problem::new(StatusCode::GATEWAY_TIMEOUT, ErrorCode::StartPending, detail)
        }
        Some(Outcome::Failed(failure)) => failed(failure),
        Some(Outcome::Superseded) => {
            let detail =
                format!("A later request took over. The environment is {}.", environment.status);
            Problem::new(StatusCode::CONFLICT, ErrorCode::Superseded, detail)
        }
    };
    Err(problem.about(id))
}

async fn outcome(app: &App, operation: &OperationRef) -> Answer<Outcome> {
    let mut wakes =
        app.store.database.subscribe(Notification::Environment(operation.environment_id));
    let policy = app.policy.get();
    let teardown_ends = Instant::now() + policy.teardown_budget(&operation.template);
    let deadline = match operation.desired {
        DesiredState::Running => {
            teardown_ends + policy.startup_budget(&operation.template) + LONGEST_QUEUE
        }
        _ => teardown_ends,
    };
    let mut untroubled = Instant::now();
    loop {
        let left = deadline.duration_since(Instant::now());
        match app.store.outcome(operation).await {
            Ok(Outcome::Pending) if !left.is_zero() => untroubled = Instant::now(),
            Ok(Outcome::Blocked(_)) if Instant::now() < teardown_ends => {
                untroubled = Instant::now()
            }
            Ok(Outcome::HostDown(_)) | Err(_)
                if !left.is_zero() && untroubled.elapsed() < TROUBLE_PATIENCE => {}
            settled => return settled.map_err(problem::of(operation.environment_id)),
        }
        wakes.next(left.min(POLL)).await;
    }
}

fn failed(Failure { code, detail }: Failure) -> Problem {
    if code == ErrorCode::SaveFailed {
        let advice = "The lab is kept, stopped. Repeat the request once the cause is fixed, or give its \
                      work up: reset with {\"clean\": true}, or destroy with ?discard_work=true.";
        return Problem::new(StatusCode::CONFLICT, code, format!("{advice} Cause: {detail}"));
    }
    let status = match code {
        ErrorCode::StartupBudgetExceeded => StatusCode::GATEWAY_TIMEOUT,
        ErrorCode::NoSubnet | ErrorCode::FirewallUnavailable | ErrorCode::UsernsUnavailable => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        _ => StatusCode::BAD_GATEWAY,
    };
    let advice =
        "The lab failed. Once the cause is fixed, resume, reset or destroy the environment.";
    Problem::new(status, code, format!("{advice} Cause: {detail}"))
}
