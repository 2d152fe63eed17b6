//! The state of the whole installation.

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::StatusCode,
};
use rootnode_proto::{HostId, LabId};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Answer, Problem, Shared};
use crate::{
    config::Template,
    placement::{self, Host},
    store::{FleetRefusal, Orphan, Pool},
};

#[derive(Serialize, ToSchema)]
pub struct Health {
    /// `ok`, or `degraded` when a host or the policy file has a problem, or no host can run a
    /// template.
    status: &'static str,
    postgres: bool,
    /// Docker answers on a host that takes labs.
    docker: bool,
    /// What is wrong with resource-policy.yaml. The last good version stays in force.
    policy_error: Option<String>,
    hosts: Vec<Host>,
}

/// Check PostgreSQL and the lab hosts
///
/// It answers 503 when PostgreSQL is down, or no host is able to start labs.
#[utoipa::path(get, path = "/health", responses((status = 200, description = "Labs can be created", body = Health)))]
pub async fn health(State(app): Shared) -> Answer<Json<Health>> {
    let hosts = app.store.hosts().await?;
    placement::any_usable(&hosts, &Default::default()).map_err(crate::store::Error::from)?;
    let (policy, policy_error) = (app.policy.get(), app.policy.problem());
    let homeless = |template: &Template| placement::any_usable(&hosts, &template.spec).is_err();
    let troubled = policy_error.is_some()
        || hosts.iter().any(|h| h.enabled && h.obstacle().is_some())
        || policy.templates.values().any(homeless);
    let status = if troubled { "degraded" } else { "ok" };
    Ok(Json(Health { status, postgres: true, docker: true, policy_error, hosts }))
}

/// List each template's warm pool and room
#[utoipa::path(get, path = "/pools", responses((status = 200, description = "One for each template", body = Vec<Pool>)))]
pub async fn pools(State(app): Shared) -> Answer<Json<Vec<Pool>>> {
    Ok(Json(app.store.pools(&app.policy.get()).await?))
}

/// List labs that no environment owns
///
/// They appear when the database is empty or restored, and are never removed unasked.
#[utoipa::path(get, path = "/orphans", responses((status = 200, description = "Every orphan", body = Vec<Orphan>)))]
pub async fn orphans(State(app): Shared) -> Answer<Json<Vec<Orphan>>> {
    Ok(Json(app.store.orphans().await?))
}

/// Remove an orphan, with its files
#[utoipa::path(delete, path = "/orphans/{lab_host_id}/{lab_id}",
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
    Err(Problem::not_found("No such orphan. GET /orphans lists them."))
}

/// List what labs were refused, across the fleet
#[utoipa::path(get, path = "/egress", operation_id = "fleet_egress", responses(
    (status = 200, description = "The last 7 days, most widespread first, at most 1,000", body = Vec<FleetRefusal>),
))]
pub async fn egress(State(app): Shared) -> Answer<Json<Vec<FleetRefusal>>> {
    Ok(Json(app.store.fleet_refusals().await?))
}
