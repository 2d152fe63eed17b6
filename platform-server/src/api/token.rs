//! Taking a link back.

use axum::{Json, extract::State};
use rootnode_api::Environment;

use super::{
    app::{Answer, Shared},
    extract::{Headers, Id},
    problem,
};
use crate::service;

/// Give the environment a new routing token
///
/// Its old link, cookies and open sockets end. The lab keeps running.
#[utoipa::path(post, path = "/environments/{id}/rotate-token", tag = "environments", operation_id = "rotate_environment_token",
    params(Id, Headers),
    responses((status = 200, description = "The environment, with its new `routing_token` and `url`", body = Environment)),
)]
pub async fn rotate_token(
    State(app): Shared,
    Id(id): Id,
    headers: Headers,
) -> Answer<Json<Environment>> {
    service::rotate_token(&app.store, id, &headers.caller().actor)
        .await
        .map_err(problem::of(id))?;
    Ok(Json(app.store.environment(id).await?))
}
