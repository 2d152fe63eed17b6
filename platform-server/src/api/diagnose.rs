//! Finding out what is wrong with one lab.

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use rootnode_api::{Environment, ErrorCode, LogsQuery, Problem, RefusalCount, Status};
use rootnode_platform::{dial::explain, text::clean};
use rootnode_proto::labhost::{LogsRequest, ProbeRequest};

use super::{
    app::{Answer, Shared},
    extract::{Id, Query},
    problem,
};
use crate::{
    hosts::{self, report::Report},
    service,
};

const MAX_LOG_LINES: u32 = 10_000;

/// Check the lab's health now
///
/// An environment that is not running is returned as it is.
#[utoipa::path(post, path = "/environments/{id}/probe", tag = "environments", operation_id = "probe_environment",
    params(Id),
    responses((status = 200, description = "The environment, with its `health` brought up to date", body = Environment)),
)]
pub async fn probe(State(app): Shared, Id(id): Id) -> Answer<Json<Environment>> {
    if app.store.environment(id).await?.status == Status::Running {
        let (lab_id, address) = app.store.lab_address(id).await?;
        let ask = async {
            let answer = hosts::connect(&address).await?.probe(ProbeRequest { lab_id }).await;
            Report::try_from(answer.map_err(explain)?.into_inner().lab.unwrap_or_default())
        };
        let report = ask.await.map_err(|error| problem::unreachable(error).about(id))?;
        service::observe(&app.store, &address.lab_host_id, &report, &app.policy.get()).await?;
    }
    Ok(Json(app.store.environment(id).await?))
}

/// Read the end of the lab's output
#[utoipa::path(get, path = "/environments/{id}/logs", tag = "environments", operation_id = "get_environment_logs",
    params(Id, LogsQuery),
    responses((status = 200, description = "At most 1 MiB, without control characters", body = String, content_type = "text/plain")),
)]
pub async fn logs(State(app): Shared, Id(id): Id, Query(query): Query<LogsQuery>) -> Answer {
    if query.tail.is_some_and(|lines| !(1..=MAX_LOG_LINES).contains(&lines)) {
        return Err(problem::invalid(format_args!("tail must be from 1 to {MAX_LOG_LINES}.")));
    }
    let (lab_id, address) = app.store.lab_address(id).await?;
    let mut agent =
        hosts::connect(&address).await.map_err(|error| problem::unreachable(error).about(id))?;
    match agent.logs(LogsRequest { lab_id, tail_lines: query.tail.unwrap_or_default() }).await {
        // A student wrote it, and an instructor's terminal or browser will show it.
        Ok(answer) => {
            let text = clean(&answer.get_ref().text, usize::MAX);
            Ok(([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text).into_response())
        }
        Err(status) if status.code() == tonic::Code::NotFound => {
            let detail =
                "The lab has no container. A failed start's last lines are in error_reason.";
            Err(Problem::new(StatusCode::CONFLICT, ErrorCode::NoContainer, detail).about(id))
        }
        Err(status) => Err(problem::unreachable(explain(status)).about(id)),
    }
}

/// List what the lab was refused, latest first
#[utoipa::path(get, path = "/environments/{id}/egress", tag = "environments", operation_id = "list_environment_refusals",
    params(Id),
    responses((status = 200, description = "The latest 200 pairs of host and reason", body = Vec<RefusalCount>)),
)]
pub async fn egress(State(app): Shared, Id(id): Id) -> Answer<Json<Vec<RefusalCount>>> {
    app.store.environment(id).await?;
    Ok(Json(app.store.refusals(id).await?))
}
