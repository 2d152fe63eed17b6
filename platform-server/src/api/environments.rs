//! Reading environments and their audit trail.

use axum::{
    Json,
    extract::State,
    http::{Uri, header},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use uuid::Uuid;

use super::{
    Answer, Problem, Shared,
    extract::{Id, Query, Text},
};
use crate::{
    domain::Status,
    store::{Environment, Event, Filter},
};

const DEFAULT_PAGE: u32 = 500;
const MAX_PAGE: u32 = 1000;

/// Read an environment
#[utoipa::path(get, path = "/environments/{id}", params(Id), responses((status = 200, description = "The environment", body = Environment)))]
pub async fn read(State(app): Shared, Id(id): Id) -> Answer<Json<Environment>> {
    Ok(Json(app.store.environment(id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    #[param(inline)]
    student_id: Option<Text>,
    #[param(inline)]
    template: Option<Text>,
    #[param(inline)]
    cohort: Option<Text>,
    #[param(inline)]
    lab_host_id: Option<Text>,
    #[param(inline)]
    status: Option<Status>,
    /// Destroyed environments are left out unless this or `status` asks for them.
    include_destroyed: Option<bool>,
    /// Set by the `Link` header of the previous page.
    after: Option<Uuid>,
    #[param(minimum = 1, maximum = 1000, default = 500)]
    limit: Option<u32>,
}

/// List environments, oldest first
#[utoipa::path(get, path = "/environments", params(ListQuery), responses(
    (status = 200, description = "One page. A `Link` header leads to the next", body = Vec<Environment>),
))]
pub async fn list(State(app): Shared, uri: Uri, Query(query): Query<ListQuery>) -> Answer {
    let limit = page_size(query.limit)?;
    let filter = Filter {
        student_id: query.student_id.as_ref().map(Text::as_str),
        template: query.template.as_ref().map(Text::as_str),
        cohort: query.cohort.as_ref().map(Text::as_str),
        lab_host_id: query.lab_host_id.as_ref().map(Text::as_str),
        status: query.status,
        include_destroyed: query.include_destroyed.unwrap_or_default(),
        after: query.after,
        limit: limit + 1,
    };
    let environments = app.store.environments(&filter).await?;
    Ok(page(&uri, environments, limit, |last| last.environment_id.to_string()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct EventsQuery {
    /// Only events with a higher `id`.
    after: Option<i64>,
    #[param(minimum = 1, maximum = 1000, default = 500)]
    limit: Option<u32>,
}

/// Read the audit trail, oldest first
#[utoipa::path(get, path = "/environments/{id}/events", params(Id, EventsQuery), responses(
    (status = 200, description = "One page. A `Link` header leads to the next", body = Vec<Event>),
))]
pub async fn events(
    State(app): Shared,
    Id(id): Id,
    uri: Uri,
    Query(query): Query<EventsQuery>,
) -> Answer {
    let limit = page_size(query.limit)?;
    let events = app.store.events(id, query.after.unwrap_or_default(), limit + 1).await?;
    Ok(page(&uri, events, limit, |last| last.id.to_string()))
}

fn page_size(asked: Option<u32>) -> Answer<u32> {
    let limit = Some(asked.unwrap_or(DEFAULT_PAGE)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    limit.ok_or_else(|| Problem::invalid(format_args!("limit must be from 1 to {MAX_PAGE}.")))
}

/// `items` holds one more than `limit` when there is a next page.
fn page<T: Serialize>(
    uri: &Uri,
    mut items: Vec<T>,
    limit: u32,
    cursor: impl Fn(&T) -> String,
) -> axum::response::Response {
    let more = items.len() > limit as usize;
    items.truncate(limit as usize);
    let link = items.last().filter(|_| more).map(|last| {
        let pairs = uri.query().unwrap_or_default().split('&');
        let kept = pairs.filter(|pair| !pair.is_empty() && !pair.starts_with("after="));
        let query: String = kept.flat_map(|pair| [pair, "&"]).collect();
        [(header::LINK, format!("<{}?{query}after={}>; rel=\"next\"", uri.path(), cursor(last)))]
    });
    (link, Json(items)).into_response()
}
