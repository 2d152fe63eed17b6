//! The gateway: a student's link opens their lab, and only theirs.
//!
//! A request is admitted or turned away (`entry`, by `credentials` and
//! `origin`), cleaned (`headers`) and passed on (`proxy`, `websocket`) over a connection (`lab`)
//! through the lab's agent (`tunnel`). `routes` follows PostgreSQL, and `recorder` writes to it.
//! Labs and agents are hostile. No path, query or header is ever logged.

mod activity;
mod credentials;
mod entry;
mod frames;
mod headers;
mod lab;
mod metrics;
mod origin;
mod pages;
pub mod path_pattern;
mod proxy;
mod recorder;
mod routes;
mod settings;
mod store;
mod tunnel;
mod url;
mod websocket;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use rootnode_certs::Role;
use rootnode_platform::{Database, renewal};
use rootnode_service::{Listener, monitor, repeat};
pub use settings::Settings;
pub use url::GatewayUrl;

use crate::{entry::Gateway, metrics::Metrics, routes::Routes, store::Store};

/// Has cargo check this crate's queries again whenever `tests/sql.sh` runs.
const _: Option<&str> = option_env!("SQLX_OFFLINE_DIR");

/// Also how long a connection may idle. It outlasts the 60 s of common front proxies, which must
/// be the ones to close.
const HEADER_DEADLINE: Duration = Duration::from_secs(75);

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let limits = settings.lab_limits();
    limits.identity.client().context("`rootnode-certs gateway` makes the gateway's certificate")?;
    let tls = settings.tls_cert.as_deref().zip(settings.tls_key.as_deref());
    let listener = Listener::bind(settings.listen, tls, HEADER_DEADLINE).await?;
    let store = Store { database: Database::new(&settings.database_url)? };
    store.routes(&[]).await.context(
        "looking up routes, which needs a migrated database and the grant in docs/gateway.md",
    )?;
    if store.can_read_tokens().await? {
        tracing::warn!(
            "this database role can read every token: see docs/gateway.md for a safer one"
        );
    }
    if !store.can_renew().await? {
        tracing::warn!("the certificate cannot renew: grant gateway_renew as in docs/gateway.md");
    }

    let identity = limits.identity.clone();
    let routes = Routes::new(store.clone(), limits);
    let gateway = Arc::new(Gateway { routes, settings, answers: Default::default() });
    let monitored = Metrics {
        answers: gateway.answers.clone(),
        database: store.database.clone(),
        identity: identity.clone(),
        web_certificate: gateway.settings.tls_cert.clone(),
    };
    monitor::start(gateway.settings.metrics_listen, monitored).await?;
    let shared = gateway.clone();
    let service = hyper::service::service_fn(move |request| {
        let gateway = shared.clone();
        async move { Ok::<_, Infallible>(entry::answer(&gateway, request).await) }
    });
    let routes = &gateway.routes;
    tracing::info!("listening on {}", listener.address()?);
    rootnode_service::ready();
    tokio::join!(
        listener.buffering(lab::BUFFER_BYTES).serve(service),
        routes.tidy(),
        repeat("renewal", || renewal::keep_renewed(&store.database, &identity, &Role::Gateway)),
        repeat("notifications", || async { Ok(store.database.listen().await?) }),
        repeat("following routes", || routes.follow()),
        repeat("recording activity", || recorder::write_batches(&store, routes)),
        repeat("the heartbeat", || recorder::beat(&store)),
    );
    Ok(())
}
