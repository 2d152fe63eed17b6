//! The HTTP API: routes, the key check, and the OpenAPI document made from them.

mod cohorts;
mod diagnose;
mod doctor;
mod environments;
mod extract;
mod fleet;
mod hosts;
mod idle;
mod operations;
mod problem;
mod token;
mod wait;
mod work;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rootnode_service::LiveFile;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use utoipa::openapi::{
    Components, Info, OpenApi, Paths,
    security::{ApiKey, ApiKeyValue, SecurityRequirement, SecurityScheme},
};
use utoipa_axum::{
    router::{OpenApiRouter, UtoipaMethodRouterExt},
    routes,
};

pub use self::problem::Problem;
use crate::{config::Policy, store::Store};

const KEY_HEADER: &str = "X-Provisioner-Key";
/// The largest real body is a few hundred bytes.
const MAX_BODY_BYTES: usize = 64 * 1024;
/// Also how long a connection may idle between requests.
const HEADER_DEADLINE: Duration = Duration::from_secs(120);

pub struct App {
    /// Where the first host's certificate files are looked for.
    pub pki_dir: std::path::PathBuf,
    pub store: Store,
    pub policy: LiveFile<Policy>,
    pub key: SecretString,
}

type Shared = State<Arc<App>>;
type Answer<T = Response> = Result<T, Problem>;

pub async fn serve(listener: TcpListener, app: App) -> anyhow::Result<()> {
    let service = TowerToHyperService::new(router(Arc::new(app))?);
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE);
    let mut listener = listener;
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        let _ = stream.set_nodelay(true);
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
    }
}

fn router(app: Arc<App>) -> anyhow::Result<Router> {
    let roster_limit = DefaultBodyLimit::max(cohorts::MAX_BODY_BYTES);
    let (router, document) = OpenApiRouter::with_openapi(preamble())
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
    let document = axum::body::Bytes::from(problem::document_errors(document).to_json()?);
    let document = async move || ([(header::CONTENT_TYPE, "application/json")], document);
    Ok(router
        .route("/openapi.json", get(document))
        .fallback(async || {
            Problem::new(
                StatusCode::NOT_FOUND,
                "NO_SUCH_ROUTE",
                "GET /openapi.json lists the routes.",
            )
        })
        .method_not_allowed_fallback(async || {
            let detail = "The Allow header lists this route's methods.";
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED", detail)
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(app.clone(), require_key))
        .with_state(app))
}

fn preamble() -> OpenApi {
    let mut document =
        OpenApi::new(Info::new("RootNode Provisioner", env!("CARGO_PKG_VERSION")), Paths::new());
    let scheme = SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new(KEY_HEADER)));
    document.components.get_or_insert_with(Components::new).add_security_scheme("key", scheme);
    document.security = Some(vec![SecurityRequirement::new("key", [""; 0])]);
    document
}

async fn require_key(State(app): Shared, request: Request, next: Next) -> Response {
    let given = request.headers().get(KEY_HEADER).map(|key| key.as_bytes()).unwrap_or_default();
    // Compares the key with itself when the lengths differ, so that the time tells neither.
    let key = app.key.expose_secret().as_bytes();
    let same_length = given.len().ct_eq(&key.len());
    if (key.ct_eq(if same_length.into() { given } else { key }) & same_length).into() {
        return next.run(request).await;
    }
    let detail = format!("Send the server's API key in the {KEY_HEADER} header.");
    Problem::new(StatusCode::UNAUTHORIZED, "UNAUTHORIZED", detail).into_response()
}
