//! The listener for monitoring: `/metrics`, `/livez` and `/readyz`.
//!
//! It asks for no key, so nothing on it may name a student or hold a secret.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper_util::service::TowerToHyperService;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Metric, Registry},
};
use tokio::{sync::Mutex, time::timeout};

use crate::Listener;

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Outlasts Prometheus's default of a minute between scrapes, so that it keeps its connection.
const HEADER_DEADLINE: Duration = Duration::from_secs(120);
/// A load balancer or Prometheus wants its answer before a silent database's own deadline.
const PATIENCE: Duration = Duration::from_secs(3);

pub trait Monitored: Send + Sync + 'static {
    /// Whether it can do its work now, or in a few words why not.
    fn ready(&self) -> impl Future<Output = Result<(), &'static str>> + Send;

    fn measure(&self, scrape: &mut Scrape) -> impl Future<Output = ()> + Send;
}

/// One scrape's metrics. They are gathered anew each time, so a series ends with its subject.
pub struct Scrape {
    registry: Registry,
    /// How long to wait for anything outside the process, so that a scrape can still say it is down.
    pub patience: Duration,
}

type Labels = Vec<(&'static str, String)>;

/// Keeps a value that an operator wrote into a table from breaking the whole scrape.
fn labels<const N: usize>(names: [&'static str; N], values: [&str; N]) -> Labels {
    let plain = |value: &str| value.replace(|c: char| c.is_control() || "\"\\".contains(c), "_");
    names.into_iter().zip(values.map(plain)).collect()
}

impl Scrape {
    /// A metric that the program keeps between scrapes. Every name gains `rootnode_`.
    pub fn add(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.registry.register(name, help, metric);
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: i64) {
        let gauge: Gauge = Gauge::default();
        gauge.set(value);
        self.add(name, help, gauge);
    }

    pub fn gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        names: [&'static str; N],
        series: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (values, value) in series {
            family.get_or_create(&labels(names, values)).set(value);
        }
        self.add(name, help, family);
    }

    /// Totals that are counted elsewhere.
    pub fn counters<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        names: [&'static str; N],
        series: impl IntoIterator<Item = ([&'a str; N], u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (values, total) in series {
            family.get_or_create(&labels(names, values)).inc_by(total);
        }
        self.add(name, help, family);
    }

    /// A certificate that cannot be read counts as long expired, so that the same alert fires.
    pub fn certificates<'a>(
        &mut self,
        expiries: impl IntoIterator<Item = (&'a str, Option<SystemTime>)>,
    ) {
        let seconds = |at: SystemTime| at.duration_since(SystemTime::UNIX_EPOCH).ok();
        self.gauges(
            "certificate_expiry_timestamp_seconds",
            "When a certificate ends, or 0 if it cannot be read",
            ["certificate"],
            expiries
                .into_iter()
                .map(|(name, at)| ([name], at.and_then(seconds).unwrap_or_default().as_secs_f64())),
        );
    }
}

struct Monitor<P> {
    program: P,
    /// Scrapes take turns, so that a flood of them cannot take all the database connections.
    turn: Mutex<()>,
}

/// Serves in the background from now on. Without an address it does nothing.
pub async fn start(address: Option<SocketAddr>, program: impl Monitored) -> anyhow::Result<()> {
    let Some(address) = address else { return Ok(()) };
    let listener = Listener::bind(address, None, HEADER_DEADLINE).await?;
    tracing::info!("serving metrics on {}", listener.address()?);
    let router = Router::new()
        .route("/livez", get(async || "alive\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(Arc::new(Monitor { program, turn: Mutex::new(()) }));
    tokio::spawn(listener.serve(TowerToHyperService::new(router)));
    Ok(())
}

impl<P: Monitored> Monitor<P> {
    async fn ready(&self, patience: Duration) -> Result<(), &'static str> {
        timeout(patience, self.program.ready()).await.unwrap_or(Err("the check timed out"))
    }
}

async fn readiness<P: Monitored>(State(monitor): State<Arc<Monitor<P>>>) -> Response {
    match monitor.ready(PATIENCE).await {
        Ok(()) => "ready\n".into_response(),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")).into_response(),
    }
}

/// Half of the time that Prometheus says it will wait.
fn patience(headers: &HeaderMap) -> Option<Duration> {
    let seconds =
        headers.get("x-prometheus-scrape-timeout-seconds")?.to_str().ok()?.parse().ok()?;
    Some(PATIENCE.min(Duration::try_from_secs_f64(seconds).ok()? / 2))
}

async fn metrics<P: Monitored>(
    State(monitor): State<Arc<Monitor<P>>>,
    headers: HeaderMap,
) -> Response {
    let _turn = monitor.turn.lock().await;
    let patience = patience(&headers).unwrap_or(PATIENCE);
    let mut scrape = Scrape { registry: Registry::with_prefix("rootnode"), patience };
    let (ready, ()) = tokio::join!(monitor.ready(patience), monitor.program.measure(&mut scrape));
    scrape.gauge("ready", "Whether /readyz answers 200", ready.is_ok().into());
    let version = [([env!("CARGO_PKG_VERSION")], 1.0)];
    scrape.gauges("build_info", "The program's version", ["version"], version);
    let mut body = String::new();
    match text::encode(&mut body, &scrape.registry) {
        Ok(()) => ([(header::CONTENT_TYPE, MEDIA_TYPE)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
