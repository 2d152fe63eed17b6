//! Making, rotating and revoking named API keys.

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use rootnode_api::{CreateKey, ErrorCode, IssuedKey, Key, Problem, Rotation};
use secrecy::{ExposeSecret, SecretString};

use super::{
    app::{Answer, App, Shared},
    extract::{Body, OptionalBody},
    problem,
};
use crate::{config, keys};

/// A working day and a night in which to hand the new secret out.
const DEFAULT_OVERLAP: Duration = Duration::from_secs(24 * 60 * 60);
/// Any longer, and the old secret is a second key that nobody remembers.
const LONGEST_OVERLAP: Duration = Duration::from_secs(30 * 24 * 60 * 60);

type Named = Result<Path<String>, PathRejection>;

fn issued(status: StatusCode, key: Key, secret: &SecretString) -> Response {
    let body = Json(IssuedKey { key, secret: secret.expose_secret().to_owned().into() });
    (status, [(header::CACHE_CONTROL, "no-store")], body).into_response()
}

fn no_key() -> Problem {
    problem::not_found("No named key has this name. GET /keys lists them.")
}

fn name_in(path: Named) -> Answer<String> {
    path.ok().map(|Path(name)| name).filter(|name| config::is_name(name)).ok_or_else(no_key)
}

/// So that this server has stopped taking an ended secret by the time it answers.
async fn take_effect(app: &App) {
    // The change stands regardless, and a copy that is not refreshed soon stops counting.
    let _ = app.keys.refresh().await;
}

/// List the named keys
#[utoipa::path(get, path = "/keys", tag = "keys", operation_id = "list_keys",
    responses((status = 200, description = "Every key, without its secret", body = Vec<Key>)),
)]
pub async fn list(State(app): Shared) -> Answer<Json<Vec<Key>>> {
    Ok(Json(app.store.keys().await?))
}

/// Make a key
#[utoipa::path(post, path = "/keys", tag = "keys", operation_id = "create_key",
    request_body = CreateKey,
    responses((status = 201, description = "The key, with its secret", body = IssuedKey)),
)]
pub async fn create(State(app): Shared, Body(CreateKey { name, role }): Body<CreateKey>) -> Answer {
    if !config::is_name(&name) {
        return Err(problem::invalid(format_args!("A key's name is {}.", config::NAME_RULE)));
    }
    // Clients would take these for steps in a path, and so could never revoke the key.
    if name.chars().all(|c| c == '.') {
        return Err(problem::invalid("A key's name must be more than dots."));
    }
    let taken = |detail| Problem::new(StatusCode::CONFLICT, ErrorCode::KeyExists, detail);
    if name.eq_ignore_ascii_case(keys::SHARED) {
        return Err(taken("This is the name of the server's own key. Choose another."));
    }
    let (secret, digest) = keys::new_secret();
    let key = app.store.create_key(&name, role, digest.as_ref()).await?;
    let key = key.ok_or_else(|| taken("A key has this name. Rotate it, or choose another."))?;
    tracing::info!(name, %role, "made an API key");
    Ok(issued(StatusCode::CREATED, key, &secret))
}

/// Give a key a new secret
///
/// Its earlier secrets work until the overlap ends, which a later rotation can only bring closer.
#[utoipa::path(post, path = "/keys/{name}/rotate", tag = "keys", operation_id = "rotate_key",
    params(("name" = String, Path)), request_body = Option<Rotation>,
    responses((status = 200, description = "The key, with its new secret", body = IssuedKey)),
)]
pub async fn rotate(
    State(app): Shared,
    path: Named,
    OptionalBody(rotation): OptionalBody<Rotation>,
) -> Answer {
    let (name, overlap) = (name_in(path)?, rotation.overlap.unwrap_or(DEFAULT_OVERLAP));
    if overlap > LONGEST_OVERLAP {
        return Err(problem::invalid("overlap is at most 30 days."));
    }
    let (secret, digest) = keys::new_secret();
    let key = app.store.rotate_key(&name, digest.as_ref(), overlap).await?.ok_or_else(no_key)?;
    tracing::info!(name, "rotated an API key");
    take_effect(&app).await;
    Ok(issued(StatusCode::OK, key, &secret))
}

/// Revoke a key
#[utoipa::path(delete, path = "/keys/{name}", tag = "keys", operation_id = "revoke_key",
    params(("name" = String, Path)),
    responses((status = 204, description = "None of its secrets works any more")),
)]
pub async fn revoke(State(app): Shared, path: Named) -> Answer<StatusCode> {
    let name = name_in(path)?;
    if !app.store.revoke_key(&name).await? {
        return Err(no_key());
    }
    tracing::info!(name, "revoked an API key");
    take_effect(&app).await;
    Ok(StatusCode::NO_CONTENT)
}
