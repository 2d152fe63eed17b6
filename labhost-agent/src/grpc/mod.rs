//! The gRPC edge: the `LabHost` service, with reflection and the standard health service.

mod listener;
mod service;
mod watch;

use std::{sync::Arc, time::Duration};

pub use listener::Listener;
use rootnode_proto::labhost::lab_host_server::{LabHostServer, SERVICE_NAME};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::host::Host;

/// Ends the watch of a platform that went away without a word.
const KEEPALIVE: Duration = Duration::from_secs(10);

pub async fn serve(listener: Listener, host: Arc<Host>) -> anyhow::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(report_health(reporter, host.clone()));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(rootnode_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(SERVICE_NAME)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
    };
    tracing::info!(host = %host.settings.host_id, "listening on {}", listener.address()?);
    tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(LabHostServer::new(service::Service(host)))
        .serve_with_incoming(listener.connections())
        .await?;
    Ok(())
}

async fn report_health(reporter: HealthReporter, host: Arc<Host>) {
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
