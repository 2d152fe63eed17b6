//! Finding out what is wrong with one lab.

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use rootnode_proto::labhost::{LogsRequest, ProbeRequest};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Answer, Problem, Shared,
    extract::{Id, Query},
};
use crate::{
    domain::Status,
    hosts::{agent, report::Report},
    service,
    store::{Environment, RefusalCount},
};

const MAX_LOG_LINES: u32 = 10_000;

/// Check the lab's health now
///
/// An environment that is not running is returned as it is.
#[utoipa::path(post, path = "/environments/{id}/probe", params(Id), responses(
    (status = 200, description = "The environment, with its `health` brought up to date", body = Environment),
))]
pub async fn probe(State(app): Shared, Id(id): Id) -> Answer<Json<Environment>> {
    if app.store.environment(id).await?.status == Status::Running {
        let (lab_id, address) = app.store.lab_address(id).await?;
        let ask = async {
            let answer = address.connect().await?.probe(ProbeRequest { lab_id }).await;
            Report::try_from(answer.map_err(agent::explain)?.into_inner().lab.unwrap_or_default())
        };
        let report = ask.await.map_err(|error| Problem::unreachable(error).about(id))?;
        service::observe(&app.store, &address.lab_host_id, &report, &app.policy.get()).await?;
    }
    Ok(Json(app.store.environment(id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LogsQuery {
    /// How many lines.
    #[param(minimum = 1, maximum = 10000, default = 200)]
    tail: Option<u32>,
}

/// Read the end of the lab's output
#[utoipa::path(get, path = "/environments/{id}/logs", params(Id, LogsQuery), responses(
    (status = 200, description = "At most 1 MiB, without control characters", body = String, content_type = "text/plain"),
))]
pub async fn logs(State(app): Shared, Id(id): Id, Query(query): Query<LogsQuery>) -> Answer {
    if query.tail.is_some_and(|lines| !(1..=MAX_LOG_LINES).contains(&lines)) {
        return Err(Problem::invalid(format_args!("tail must be from 1 to {MAX_LOG_LINES}.")));
    }
    let (lab_id, address) = app.store.lab_address(id).await?;
    let mut agent =
        address.connect().await.map_err(|error| Problem::unreachable(error).about(id))?;
    match agent.logs(LogsRequest { lab_id, tail_lines: query.tail.unwrap_or_default() }).await {
        // A student wrote it, and an instructor's terminal or browser will show it.
        Ok(answer) => {
            let text = crate::hosts::report::clean(&answer.get_ref().text, usize::MAX);
            Ok(([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text).into_response())
        }
        Err(status) if status.code() == tonic::Code::NotFound => {
            let detail =
                "The lab has no container. A failed start's last lines are in error_reason.";
            Err(Problem::new(StatusCode::CONFLICT, "NO_CONTAINER", detail).about(id))
        }
        Err(status) => Err(Problem::unreachable(agent::explain(status)).about(id)),
    }
}

/// List what the lab was refused, latest first
#[utoipa::path(get, path = "/environments/{id}/egress", operation_id = "environment_egress", params(Id), responses(
    (status = 200, description = "The latest 200 pairs of host and reason", body = Vec<RefusalCount>),
))]
pub async fn egress(State(app): Shared, Id(id): Id) -> Answer<Json<Vec<RefusalCount>>> {
    Ok(Json(app.store.refusals(id).await?))
}
