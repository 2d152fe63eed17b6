//! Gives each request an id, counts it, and logs it by its route's pattern, which names no student.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue},
    middleware::Next,
    response::Response,
};
use rootnode_proto::RequestId;
use uuid::Uuid;

use super::app::Shared;
use crate::{keys::Holder, store::Origin};

const HEADER: HeaderName = HeaderName::from_static("x-request-id");
/// A caller can make up any number of others, and each would be a new series.
const METHODS: [&str; 5] = ["GET", "HEAD", "POST", "PUT", "DELETE"];

pub async fn follow(State(app): Shared, mut request: Request, next: Next) -> Response {
    let began = Instant::now();
    // A front proxy may have written it, so one that does not suit is replaced and not refused.
    let given = request.headers().get(HEADER).and_then(|id| id.to_str().ok());
    let given = given.and_then(|id| id.parse::<RequestId>().ok());
    let request_id = given.map_or_else(|| Uuid::new_v4().to_string(), |id| id.to_string());
    let method = METHODS.into_iter().find(|known| request.method() == *known).unwrap_or("other");
    let pattern = request.extensions().get::<MatchedPath>().cloned();
    let route = pattern.as_ref().map_or("other", MatchedPath::as_str);
    request
        .extensions_mut()
        .insert(Origin { key_name: None, request_id: Some(request_id.clone()) });

    let mut response = next.run(request).await;
    app.metrics.count_request(method, route, response.status(), began.elapsed());
    let key = response.extensions().get::<Holder>().map(|holder| holder.name.as_str());
    let (status, ms) = (response.status().as_u16(), began.elapsed().as_millis() as u64);
    // Dashboards poll, so a read that went well is not worth a line by default.
    if matches!(method, "GET" | "HEAD") && response.status().is_success() {
        tracing::debug!(request_id, key, method, route, status, ms, "answered");
    } else {
        tracing::info!(request_id, key, method, route, status, ms, "answered");
    }
    if let Ok(id) = HeaderValue::try_from(request_id) {
        response.headers_mut().insert(HEADER, id);
    }
    response
}
