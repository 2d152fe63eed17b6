//! The HTTP API: routes, and the OpenAPI document made from them. A request gets its id
//! (`trace`), shows its key (`access`), and then reaches its route.

mod access;
mod app;
mod cohorts;
mod diagnose;
mod doctor;
mod environments;
mod extract;
mod fleet;
mod hosts;
mod idle;
mod keys;
mod openapi;
mod operations;
mod problem;
mod token;
mod trace;
mod wait;
mod work;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{StatusCode, header},
    middleware,
    routing::get,
};
use hyper_util::service::TowerToHyperService;
use rootnode_api::{ErrorCode, Problem};
use rootnode_service::Listener;
use utoipa_axum::{
    router::{OpenApiRouter, UtoipaMethodRouterExt},
    routes,
};

pub use self::app::App;

/// The largest real body is a few hundred bytes.
const MAX_BODY_BYTES: usize = 64 * 1024;
/// Also how long a connection may idle between requests.
pub const HEADER_DEADLINE: Duration = Duration::from_secs(120);

pub async fn serve(listener: Listener, app: App) -> anyhow::Result<()> {
    listener.serve(TowerToHyperService::new(router(Arc::new(app)))).await;
    Ok(())
}

fn router(app: Arc<App>) -> Router {
    let roster_limit = DefaultBodyLimit::max(cohorts::MAX_BODY_BYTES);
    let (router, document) = OpenApiRouter::new()
        .routes(routes!(operations::create, environments::list))
        .routes(routes!(environments::read, operations::destroy))
        .routes(routes!(operations::reset))
        .routes(routes!(operations::suspend))
        .routes(routes!(operations::resume))
        .routes(routes!(environments::events))
        .routes(routes!(token::rotate_token))
        .routes(routes!(idle::activity))
        .routes(routes!(idle::extend))
        .routes(routes!(diagnose::probe))
        .routes(routes!(diagnose::logs))
        .routes(routes!(diagnose::egress))
        .routes(routes!(cohorts::list))
        .routes(routes!(cohorts::state, cohorts::read, cohorts::end).layer(roster_limit))
        .routes(routes!(cohorts::retry))
        .routes(routes!(cohorts::reset))
        .routes(routes!(cohorts::extend))
        .routes(routes!(keys::create, keys::list))
        .routes(routes!(keys::rotate))
        .routes(routes!(keys::revoke))
        .routes(routes!(work::list))
        .routes(routes!(work::download, work::delete))
        .routes(routes!(fleet::pools))
        .routes(routes!(fleet::health))
        .routes(routes!(hosts::list))
        .routes(routes!(hosts::state, hosts::remove))
        .routes(routes!(hosts::enable))
        .routes(routes!(hosts::disable))
        .routes(routes!(hosts::drain))
        .routes(routes!(hosts::write_off))
        .routes(routes!(doctor::host))
        .routes(routes!(fleet::orphans))
        .routes(routes!(fleet::remove_orphan))
        .routes(routes!(fleet::egress))
        .split_for_parts();
    let document = axum::body::Bytes::from(openapi::complete(document).to_string());
    let document = async move || ([(header::CONTENT_TYPE, "application/json")], document);
    router
        .route("/openapi.json", get(document))
        .fallback(async || {
            Problem::new(
                StatusCode::NOT_FOUND,
                ErrorCode::NoSuchRoute,
                "GET /openapi.json lists the routes.",
            )
        })
        .method_not_allowed_fallback(async || {
            let detail = "The Allow header lists this route's methods.";
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, ErrorCode::MethodNotAllowed, detail)
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(app.clone(), access::guard))
        .layer(middleware::from_fn_with_state(app.clone(), trace::follow))
        .with_state(app)
}
