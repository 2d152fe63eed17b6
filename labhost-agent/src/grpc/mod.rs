//! The gRPC edge: the `LabHost`, `Certificate` and `Tunnel` services, with reflection and the
//! standard health service. A gateway may call `Tunnel` alone.

mod certificate;
mod listener;
mod service;
mod tunnel;
mod watch;
mod work;

use std::{sync::Arc, time::Duration};

pub use listener::Listener;
use rootnode_certs::Role;
use rootnode_proto::{
    labhost::{
        certificate_server::{self, CertificateServer},
        lab_host_server::{LabHostServer, SERVICE_NAME},
        tunnel_server::{self, TunnelServer},
    },
    tunnel::{CONNECTION_WINDOW, MAX_MESSAGE_BYTES, STREAM_WINDOW},
};
pub use service::Service;
use tonic::{
    Request, Status,
    service::{InterceptorLayer, interceptor::InterceptedService},
};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::status::HostStatus;

/// Ends the watch of a platform that went away without a word.
const KEEPALIVE: Duration = Duration::from_secs(10);

pub async fn serve(listener: Listener, service: Service) -> anyhow::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(report_health(reporter, service.status.clone()));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(rootnode_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(SERVICE_NAME)
            .with_service_name(certificate_server::SERVICE_NAME)
            .with_service_name(tunnel_server::SERVICE_NAME)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
    };
    tracing::info!(host = %service.settings.host_id, "listening on {}", listener.address()?);
    let tunnels = TunnelServer::new(tunnel::Service(service.labs.clone()));
    let renewals = CertificateServer::new(certificate::Service::new(service.settings.clone()));
    // A connection outlives its handshake. Its open streams go on, but it starts no new call.
    let tls = listener.tls.clone();
    let still_trusted = move |request: Request<()>| {
        let verdict = tls.still_accepts(&request.peer_certs().unwrap_or_default());
        verdict.map(|()| request).map_err(|error| Status::unauthenticated(error.to_string()))
    };
    tonic::transport::Server::builder()
        .layer(InterceptorLayer::new(still_trusted))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_MESSAGE_BYTES as u32)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .add_service(for_controllers(health))
        .add_service(for_controllers(reflection().build_v1()?))
        .add_service(for_controllers(reflection().build_v1alpha()?))
        .add_service(for_controllers(LabHostServer::new(service)))
        .add_service(for_controllers(renewals))
        .add_service(tunnels.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .serve_with_incoming(listener.connections())
        .await?;
    Ok(())
}

type Check = fn(Request<()>) -> Result<Request<()>, Status>;

fn for_controllers<S>(service: S) -> InterceptedService<S, Check> {
    InterceptedService::new(service, |request| {
        let chain = request.peer_certs().unwrap_or_default();
        if chain.first().is_some_and(|certificate| Role::Controller.is_named_by(certificate)) {
            return Ok(request);
        }
        Err(Status::permission_denied("this call needs a controller certificate"))
    })
}

async fn report_health(reporter: HealthReporter, host: Arc<HostStatus>) {
    let mut reported = None;
    loop {
        let serving = host.info().problem.is_empty();
        if reported.replace(serving) != Some(serving) {
            let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
            for service in ["", SERVICE_NAME] {
                reporter.set_service_status(service, status).await;
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
