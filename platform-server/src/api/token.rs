//! Taking a link back.

use axum::{Json, extract::State};

use super::{
    Answer, Problem, Shared,
    extract::{Headers, Id},
};
use crate::store::Environment;

/// Give the environment a new routing token
///
/// Its old link, cookies and open sockets end. The lab keeps running.
#[utoipa::path(post, path = "/environments/{id}/rotate-token", params(Id, Headers), responses(
    (status = 200, description = "The environment, with its new `routing_token` and `url`", body = Environment),
))]
pub async fn rotate_token(
    State(app): Shared,
    Id(id): Id,
    headers: Headers,
) -> Answer<Json<Environment>> {
    app.store.rotate_token(id, &headers.caller().actor).await.map_err(Problem::of(id))?;
    Ok(Json(app.store.environment(id).await?))
}
