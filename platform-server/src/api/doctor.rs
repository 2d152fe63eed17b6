//! A lab host's own checks, through the API.

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
};
use rootnode_api::DoctorQuery;
use rootnode_doctor::{Check, Options};

use super::{
    app::{Answer, Shared},
    extract::Query,
    problem,
};
use crate::{doctor::remote, error::Error};

/// Run a lab host's checks
///
/// They change nothing. The host writes each `fix`, so read it first and run it only on that host.
#[utoipa::path(get, path = "/hosts/{id}/doctor", tag = "hosts", operation_id = "check_host",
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
        return Err(problem::invalid(format_args!("planned_labs must be from 1 to {most}.")));
    }
    let hosts = app.store.host_addresses().await?;
    let Some(address) = id.ok().and_then(|id| hosts.iter().find(|host| host.lab_host_id == *id))
    else {
        return Err(Error::NoSuchHost.into());
    };
    let needs = remote::needs(Some(&app.policy.get()), planned);
    Ok(Json(remote::examine(address, needs).await.map_err(problem::unreachable)?))
}
