//! The platform's server. A request (`api`) runs a use case (`service`), which writes what `domain`
//! decides to PostgreSQL (`store`). One loop for each host (`tasks`) carries that to its agent.

mod add_host;
mod api;
mod config;
mod doctor;
mod domain;
mod error;
mod hosts;
mod keys;
mod metrics;
mod service;
mod settings;
mod snapshots;
mod store;
mod tasks;

use std::process::ExitCode;

use clap::Parser;
use rootnode_service::{Listener, LiveFile, monitor};

use crate::{config::Policy, keys::Keyring, metrics::Metrics, settings::Settings, store::Store};

/// Has cargo check this crate's queries again whenever `tests/sql.sh` runs.
const _: Option<&str> = option_env!("SQLX_OFFLINE_DIR");

/// Gives each student a disposable, contained lab.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Migrate the database, serve the HTTP API and keep lab hosts in step with it.
    Serve(Settings),
    /// Check the platform and every lab host, and say how to fix what is wrong.
    Doctor(doctor::Command),
    /// Open students' links, and carry their traffic to their labs.
    Gateway(rootnode_gateway::Settings),
    /// Register a lab host, and write the bundle that `labhost-agent install` takes.
    AddHost(add_host::Command),
}

fn main() -> ExitCode {
    match rootnode_service::command_line() {
        Command::Serve(settings) => rootnode_service::run(serve(settings)),
        Command::Doctor(command) => command.run(),
        Command::Gateway(settings) => rootnode_service::run(rootnode_gateway::run(settings)),
        Command::AddHost(command) => rootnode_service::run(command.run()),
    }
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    let key = settings.key()?;
    let policy = LiveFile::open(settings.policy_file(), Policy::parse)?;
    let hosts = config::seeded_hosts(&settings.seed_file())?;
    let tls = settings.tls_cert.as_deref().zip(settings.tls_key.as_deref());
    let listener = Listener::bind(settings.listen, tls, api::HEADER_DEADLINE).await?;

    let store = Store::new(&settings.database_url)?.linking_to(settings.gateway_url);
    let metrics = Metrics::new(store.clone(), policy.clone(), settings.tls_cert.clone());
    monitor::start(settings.metrics_listen, metrics.clone()).await?;
    store.migrate().await?;
    for host in &hosts {
        match store.state_host(host).await {
            Err(removed @ error::Error::HostRemoved(_)) => {
                tracing::warn!("skipping a seed: {removed}")
            }
            other => other?,
        }
    }
    let pki_dir = std::path::absolute(settings.config_dir.join("../pki"))?;
    let keys = Keyring::follow(&key, store.clone());
    metrics.mark_started();
    tracing::info!("listening on {}", listener.address()?);
    rootnode_service::ready();
    tokio::select! {
        ended = tasks::run(store.clone(), policy.clone()) => ended,
        ended = api::serve(listener, api::App { pki_dir, store, policy, keys, metrics }) => ended,
    }
}
