//! Reading environments and their audit trail.

use axum::{
    Json,
    extract::State,
    http::{Uri, header},
    response::IntoResponse,
};
use rootnode_api::{Environment, Event, EventsQuery, ListQuery};
use serde::Serialize;

use super::{
    app::{Answer, Shared},
    extract::{Id, Query},
    problem,
};

const DEFAULT_PAGE: u32 = 500;
const MAX_PAGE: u32 = 1000;

/// Read an environment
#[utoipa::path(get, path = "/environments/{id}", tag = "environments", operation_id = "get_environment",
    params(Id),
    responses((status = 200, description = "The environment", body = Environment)),
)]
pub async fn read(State(app): Shared, Id(id): Id) -> Answer<Json<Environment>> {
    Ok(Json(app.store.environment(id).await?))
}

/// List environments, oldest first
#[utoipa::path(get, path = "/environments", tag = "environments", operation_id = "list_environments",
    params(ListQuery),
    responses((status = 200, description = "One page. A `Link` header leads to the next", body = Vec<Environment>)),
)]
pub async fn list(State(app): Shared, uri: Uri, Query(query): Query<ListQuery>) -> Answer {
    let limit = page_size(query.limit)?;
    let environments = app.store.environments(&query, limit + 1).await?;
    Ok(page(&uri, environments, limit, |last| last.environment_id.to_string()))
}

/// Read the audit trail, oldest first
#[utoipa::path(get, path = "/environments/{id}/events", tag = "environments", operation_id = "list_environment_events",
    params(Id, EventsQuery),
    responses((status = 200, description = "One page. A `Link` header leads to the next", body = Vec<Event>)),
)]
pub async fn events(
    State(app): Shared,
    Id(id): Id,
    uri: Uri,
    Query(query): Query<EventsQuery>,
) -> Answer {
    let limit = page_size(query.limit)?;
    let events = app.store.events(id, query.after.unwrap_or_default(), limit + 1).await?;
    if events.is_empty() {
        app.store.environment(id).await?;
    }
    Ok(page(&uri, events, limit, |last| last.id.to_string()))
}

fn page_size(asked: Option<u32>) -> Answer<u32> {
    let limit = Some(asked.unwrap_or(DEFAULT_PAGE)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    limit.ok_or_else(|| problem::invalid(format_args!("limit must be from 1 to {MAX_PAGE}.")))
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
