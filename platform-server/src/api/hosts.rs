//! Adding hosts and taking them out of service. Each change holds on every server within a second.

use axum::{
    Extension, Json,
    extract::{FromRequestParts, Path, State},
    http::{StatusCode, request::Parts},
};
use rootnode_api::{Host, Problem, StateHost, WriteOffOptions};
use rootnode_certs::{Role, tls};
use rootnode_proto::HostId;
use utoipa::IntoParams;

use super::{
    app::{Answer, App, Shared},
    extract::{Body, Headers, Query},
    problem,
};
use crate::{config::SeededHost, service, store::Origin};

#[derive(IntoParams)]
#[into_params(names("id"), parameter_in = Path)]
pub struct Id(
    #[param(value_type = String, pattern = "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")] HostId,
);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(id)| Self(id)).map_err(|error| problem::invalid(error.body_text()))
    }
}

/// List the lab hosts
#[utoipa::path(get, path = "/hosts", tag = "hosts", operation_id = "list_hosts",
    responses((status = 200, description = "Every host", body = Vec<Host>)),
)]
pub async fn list(State(app): Shared) -> Answer<Json<Vec<Host>>> {
    Ok(Json(app.store.hosts().await?.into_iter().map(|host| host.status).collect()))
}

/// Add a host, or change its address or capacity
#[utoipa::path(put, path = "/hosts/{id}", tag = "hosts", operation_id = "put_host",
    params(Id), request_body = StateHost,
    responses((status = 200, description = "The host", body = Host)),
)]
pub async fn state(
    State(app): Shared,
    Id(id): Id,
    Body(body): Body<StateHost>,
) -> Answer<Json<Host>> {
    let known = app.store.host_addresses().await?;
    let own = known.iter().find(|host| host.lab_host_id == id.as_str());
    let endpoint = body.endpoint.map(|text| text.0).or_else(|| Some(own?.endpoint.clone()));
    let endpoint = endpoint.unwrap_or_default().parse();
    // A caller names no file. A new host is dialled with the certificate that the others are.
    let files = own.into_iter().chain(&known).find_map(|host| host.tls_files().ok());
    let files = files.unwrap_or_else(|| tls::Files::in_dir(&app.pki_dir, &Role::Controller));
    let host = SeededHost {
        lab_host_id: id.clone(),
        display_name: body.display_name.map(|text| text.0),
        endpoint: endpoint.map_err(|why| problem::invalid(format_args!("endpoint: {why}.")))?,
        tls_ca_path: files.ca,
        tls_cert_path: files.certificate,
        tls_key_path: files.key,
        enabled: None,
        memory_mb: body.memory_mb,
        cpus: body.cpus,
        max_labs: body.max_labs,
    };
    app.store.state_host(&host).await?;
    Ok(Json(app.store.host(id.as_str()).await?.status))
}

/// Let a host take labs again
#[utoipa::path(post, path = "/hosts/{id}/enable", tag = "hosts", operation_id = "enable_host",
    params(Id),
    responses((status = 200, description = "The host", body = Host)),
)]
pub async fn enable(State(app): Shared, Id(id): Id) -> Answer<Json<Host>> {
    switch(&app, &id, true, false).await
}

/// Give a host no new labs
///
/// It keeps all that it has. Its warm labs wait unused.
#[utoipa::path(post, path = "/hosts/{id}/disable", tag = "hosts", operation_id = "disable_host",
    params(Id),
    responses((status = 200, description = "The host", body = Host)),
)]
pub async fn disable(State(app): Shared, Id(id): Id) -> Answer<Json<Host>> {
    switch(&app, &id, false, false).await
}

/// Empty a host without ending a student's lab
///
/// It gets no new labs and loses its warm ones. Students leave it as they reset or finish.
#[utoipa::path(post, path = "/hosts/{id}/drain", tag = "hosts", operation_id = "drain_host",
    params(Id),
    responses((status = 200, description = "The host", body = Host)),
)]
pub async fn drain(State(app): Shared, Id(id): Id) -> Answer<Json<Host>> {
    switch(&app, &id, false, true).await
}

async fn switch(app: &App, id: &HostId, enabled: bool, draining: bool) -> Answer<Json<Host>> {
    app.store.switch_host(id.as_str(), enabled, draining).await?;
    let host = app.store.host(id.as_str()).await?.status;
    tracing::info!(host = %id, enabled, draining, "switched a host");
    Ok(Json(host))
}

/// Remove a host that has no labs
///
/// It is never dialled again, and its id is never reused.
#[utoipa::path(delete, path = "/hosts/{id}", tag = "hosts", operation_id = "remove_host",
    params(Id),
    responses((status = 204, description = "It is removed")),
)]
pub async fn remove(State(app): Shared, Id(id): Id) -> Answer<StatusCode> {
    service::remove_host(&app.store, id.as_str()).await?;
    tracing::info!(host = %id, "removed a host");
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a host that is lost, with its labs
///
/// Their environments fail with `LAB_LOST`, and `resume` gives each a fresh lab with its last saved work.
#[utoipa::path(post, path = "/hosts/{id}/write-off", tag = "hosts", operation_id = "write_off_host",
    params(Id, Headers, WriteOffOptions),
    responses((status = 204, description = "It is removed, and its labs are given up")),
)]
pub async fn write_off(
    State(app): Shared,
    Id(id): Id,
    headers: Headers,
    Extension(origin): Extension<Origin>,
    Query(WriteOffOptions { force }): Query<WriteOffOptions>,
) -> Answer<StatusCode> {
    // In a task, so that a caller who hangs up leaves no lab behind on a removed host.
    let write_off = tokio::spawn(origin.causes(async move {
        let actor = headers.caller().actor;
        service::write_off(&app.store, id.as_str(), force, &actor, &app.policy.get()).await
    }));
    write_off.await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))?;
    Ok(StatusCode::NO_CONTENT)
}
