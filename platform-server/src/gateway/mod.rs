//! The gateway: a student's link opens their lab, and only theirs.
//!
//! A request is accepted (`listener`), admitted or turned away (`entry`, by `credentials` and
//! `origin`), cleaned (`headers`) and passed on (`proxy`, `websocket`) over a connection (`lab`)
//! through the lab's agent (`tunnel`). `routes` follows PostgreSQL, and `activity` writes to it.
//! Labs and agents are hostile. No path, query or header is ever logged.

mod activity;
mod credentials;
mod entry;
mod frames;
mod headers;
mod lab;
mod listener;
mod origin;
mod pages;
mod proxy;
mod routes;
mod settings;
mod tunnel;
mod websocket;

use std::sync::Arc;

use anyhow::Context;
pub use settings::Settings;

use self::{listener::Listener, routes::Routes};
use crate::{store::Store, tasks::repeat};

struct Gateway {
    settings: Settings,
    routes: Routes,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let limits = settings.lab_limits();
    limits.identity.client().context("`rootnode-certs gateway` makes the gateway's certificate")?;
    let listener = Listener::bind(&settings).await?;
    let store = Store::new(&settings.database_url)?;
    store.routes(&[]).await.context(
        "looking up routes, which needs a migrated database and the grant in docs/gateway.md",
    )?;
    if store.can_read_tokens().await? {
        tracing::warn!(
            "this database role can read every token: see docs/gateway.md for a safer one"
        );
    }

    let gateway = Arc::new(Gateway { routes: Routes::new(store.clone(), limits), settings });
    let routes = &gateway.routes;
    tracing::info!("listening on {}", listener.address()?);
    rootnode_service::ready();
    tokio::join!(
        listener.serve(gateway.clone()),
        routes.tidy(),
        repeat("notifications", || async { Ok(store.listen().await?) }),
        repeat("following routes", || routes.follow()),
        repeat("recording activity", || activity::write_batches(&store, routes)),
    );
    Ok(())
}
