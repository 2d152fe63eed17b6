//! The state of the whole installation.

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::StatusCode,
};
use rootnode_api::{FleetRefusal, Health, HealthStatus, Orphan, Pool};
use rootnode_proto::{HostId, LabId};

use super::{
    app::{Answer, Shared},
    problem,
};
use crate::{config::Template, domain::placement, error::Error, service};

/// Check PostgreSQL and the lab hosts
///
/// It answers 503 when PostgreSQL is down, or no host is able to start labs.
#[utoipa::path(get, path = "/health", tag = "fleet", operation_id = "get_health",
    responses((status = 200, description = "Labs can be created", body = Health)),
)]
pub async fn health(State(app): Shared) -> Answer<Json<Health>> {
    let hosts = app.store.hosts().await?;
    placement::any_usable(&hosts, &Default::default()).map_err(Error::from)?;
    let (policy, policy_error) = (app.policy.get(), app.policy.problem());
    let homeless = |template: &Template| placement::any_usable(&hosts, &template.spec).is_err();
    let troubled = policy_error.is_some()
        || hosts.iter().any(|h| h.status.enabled && h.obstacle().is_some())
        || policy.templates.values().any(homeless);
    let status = if troubled { HealthStatus::Degraded } else { HealthStatus::Ok };
    let hosts = hosts.into_iter().map(|host| host.status).collect();
    Ok(Json(Health { status, postgres: true, docker: true, policy_error, hosts }))
}

/// List each template's warm pool and room
#[utoipa::path(get, path = "/pools", tag = "fleet", operation_id = "list_pools",
    responses((status = 200, description = "One for each template", body = Vec<Pool>)),
)]
pub async fn pools(State(app): Shared) -> Answer<Json<Vec<Pool>>> {
    Ok(Json(service::pools(&app.store, &app.policy.get()).await?))
}

/// List labs that no environment owns
///
/// They appear when the database is empty or restored, and are never removed unasked.
#[utoipa::path(get, path = "/orphans", tag = "fleet", operation_id = "list_orphans",
    responses((status = 200, description = "Every orphan", body = Vec<Orphan>)),
)]
pub async fn orphans(State(app): Shared) -> Answer<Json<Vec<Orphan>>> {
    Ok(Json(app.store.orphans().await?))
}

/// Remove an orphan, with its files
#[utoipa::path(delete, path = "/orphans/{lab_host_id}/{lab_id}", tag = "fleet", operation_id = "remove_orphan",
    params(("lab_host_id" = String, Path), ("lab_id" = String, Path)),
    responses((status = 202, description = "It leaves the list once its host confirms")),
)]
pub async fn remove_orphan(
    State(app): Shared,
    path: Result<Path<(HostId, LabId)>, PathRejection>,
) -> Answer<StatusCode> {
    if let Ok(Path((host, lab))) = path
        && app.store.remove_orphan(host.as_str(), lab.as_str()).await?
    {
        tracing::info!(%host, %lab, "removing an orphan");
        return Ok(StatusCode::ACCEPTED);
    }
    Err(problem::not_found("No such orphan. GET /orphans lists them."))
}

/// List what labs were refused, across the fleet
#[utoipa::path(get, path = "/egress", tag = "fleet", operation_id = "list_fleet_refusals",
    responses((status = 200, description = "The last 7 days, most widespread first, at most 1,000", body = Vec<FleetRefusal>)),
)]
pub async fn egress(State(app): Shared) -> Answer<Json<Vec<FleetRefusal>>> {
    Ok(Json(app.store.fleet_refusals().await?))
}
