//! Adding hosts and taking them out of service. Each change holds on every server within a second.

use axum::{
    Extension, Json,
    extract::{FromRequestParts, Path, State},
    http::{StatusCode, request::Parts},
};
use rootnode_certs::{Role, tls};
use rootnode_proto::HostId;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    Answer, App, Problem, Shared,
    extract::{Body, Headers, Query, Text},
};
use crate::{
    config::SeededHost,
    placement::Host,
    service,
    store::{Error, Origin},
};

#[derive(IntoParams)]
#[into_params(names("id"), parameter_in = Path)]
pub struct Id(
    #[param(value_type = String, pattern = "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")] HostId,
);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(id)| Self(id)).map_err(|error| Problem::invalid(error.body_text()))
    }
}

/// What is left out stays as it is. A new host's memory and cores are those that it first reports.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StateHost {
    /// The agent's address. A new host needs it.
    #[schema(example = "https://lab1.example.org:7443")]
    endpoint: Option<Text>,
    display_name: Option<Text>,
    /// The most that its labs may reserve.
    #[schema(maximum = 4294967295u32)]
    memory_mb: Option<u32>,
    #[schema(maximum = 65535)]
    cpus: Option<u16>,
    #[schema(maximum = 65535)]
    max_labs: Option<u16>,
}

/// List the lab hosts
#[utoipa::path(get, path = "/hosts", operation_id = "list_hosts", responses((status = 200, description = "Every host", body = Vec<Host>)))]
pub async fn list(State(app): Shared) -> Answer<Json<Vec<Host>>> {
    Ok(Json(app.store.hosts().await?))
}

/// Add a host, or change its address or capacity
#[utoipa::path(put, path = "/hosts/{id}", operation_id = "state_host", params(Id), request_body = StateHost,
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
        endpoint: endpoint.map_err(|why| Problem::invalid(format_args!("endpoint: {why}.")))?,
        tls_ca_path: files.ca,
        tls_cert_path: files.certificate,
        tls_key_path: files.key,
        enabled: None,
        memory_mb: body.memory_mb,
        cpus: body.cpus,
        max_labs: body.max_labs,
    };
    app.store.seed_hosts(&[host]).await?;
    Ok(Json(app.store.host(id.as_str()).await?))
}

/// Let a host take labs again
#[utoipa::path(post, path = "/hosts/{id}/enable", params(Id), responses((status = 200, description = "The host", body = Host)))]
pub async fn enable(State(app): Shared, Id(id): Id) -> Answer<Json<Host>> {
    switch(&app, &id, true, false).await
}

/// Give a host no new labs
///
/// It keeps all that it has. Its warm labs wait unused.
#[utoipa::path(post, path = "/hosts/{id}/disable", params(Id), responses((status = 200, description = "The host", body = Host)))]
pub async fn disable(State(app): Shared, Id(id): Id) -> Answer<Json<Host>> {
    switch(&app, &id, false, false).await
}

/// Empty a host without ending a student's lab
///
/// It gets no new labs and loses its warm ones. Students leave it as they reset or finish.
#[utoipa::path(post, path = "/hosts/{id}/drain", params(Id), responses((status = 200, description = "The host", body = Host)))]
pub async fn drain(State(app): Shared, Id(id): Id) -> Answer<Json<Host>> {
    switch(&app, &id, false, true).await
}

async fn switch(app: &App, id: &HostId, enabled: bool, draining: bool) -> Answer<Json<Host>> {
    app.store.switch_host(id.as_str(), enabled, draining).await?;
    let host = app.store.host(id.as_str()).await?;
    tracing::info!(host = %id, enabled, draining, "switched a host");
    Ok(Json(host))
}

/// Remove a host that has no labs
///
/// It is never dialled again, and its id is never reused.
#[utoipa::path(delete, path = "/hosts/{id}", operation_id = "remove_host", params(Id), responses((status = 204, description = "It is removed")))]
pub async fn remove(State(app): Shared, Id(id): Id) -> Answer<StatusCode> {
    app.store
        .remove_host(id.as_str(), |host| (host.labs > 0).then_some(Error::HostHasLabs(host.labs)))
        .await?;
    tracing::info!(host = %id, "removed a host");
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct WriteOffOptions {
    /// Even though the host answers, as when a student has taken it over.
    #[serde(default)]
    force: bool,
}

/// Remove a host that is lost, with its labs
///
/// Their environments fail with `LAB_LOST`, and `resume` gives each a fresh lab with its last saved work.
#[utoipa::path(post, path = "/hosts/{id}/write-off", params(Id, Headers, WriteOffOptions),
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
        app.store
            .remove_host(id.as_str(), |host| {
                (host.reachable && !force).then_some(Error::HostAnswers)
            })
            .await?;
        tracing::warn!(host = %id, "writing off a host");
        service::write_off(&app.store, id.as_str(), &headers.caller().actor, &app.policy.get())
            .await
    }));
    write_off.await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))?;
    Ok(StatusCode::NO_CONTENT)
}
