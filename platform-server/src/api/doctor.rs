//! A lab host's own checks, through the API.

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
};
use rootnode_doctor::{Check, Options};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Answer, Problem, Shared, extract::Query};
use crate::doctor::remote;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DoctorQuery {
    /// How many labs the host is meant to run at once.
    #[param(minimum = 1, maximum = 8192, default = 30)]
    planned_labs: Option<u32>,
}

/// Run a lab host's checks
///
/// They change nothing. The host writes each `fix`, so read it first and run it only on that host.
#[utoipa::path(get, path = "/hosts/{id}/doctor", operation_id = "host_doctor",
    params(("id" = String, Path), DoctorQuery),
    responses((status = 200, description = "Every check, failed ones included", body = Vec<Check>)),
)]
pub async fn host(
    State(app): Shared,
    id: Result<Path<String>, PathRejection>,
    Query(query): Query<DoctorQuery>,
) -> Answer<Json<Vec<Check>>> {
    let (planned, most) =
        (query.planned_labs.unwrap_or(Options::PLANNED_LABS), Options::MAX_PLANNED_LABS);
    if !(1..=most).contains(&planned) {
        return Err(Problem::invalid(format_args!("planned_labs must be from 1 to {most}.")));
    }
    let hosts = app.store.host_addresses().await?;
    let Some(address) = id.ok().and_then(|id| hosts.iter().find(|host| host.lab_host_id == *id))
    else {
        return Err(crate::store::Error::NoSuchHost.into());
    };
    let needs = remote::needs(Some(&app.policy.get()), planned);
    Ok(Json(remote::examine(address, needs).await.map_err(Problem::unreachable)?))
}
