//! What the server tells Prometheus: its own requests, and the fleet as PostgreSQL has it, which
//! is the same on every server. A label is a host, a template, a route or a word from a fixed set.

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::StatusCode;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};
use rootnode_api::{Pool, Resources};
use rootnode_certs::{Leaf, tls};
use rootnode_service::{
    LiveFile,
    monitor::{Monitored, Scrape},
};

use crate::{config::Policy, domain::placement::Host, error, service, store::Store};

type Labels = Vec<(&'static str, String)>;
/// A metric's name, its help, and how to read it from one subject.
type Reading<T> = (&'static str, &'static str, fn(&T) -> i64);

const HOSTS: &[Reading<Host>] = &[
    ("host_enabled", "Whether it is meant to take new labs", |host| host.status.enabled.into()),
    ("host_up", "Whether its agent and Docker answer", |host| host.status.reachable.into()),
    ("host_usable", "Whether it can take a lab, room aside", |host| {
        host.obstacle().is_none().into()
    }),
    ("host_free_disk_bytes", "Free space under its Docker", |host| host.status.free_disk_mb << 20),
    ("host_starting_labs", "Labs that boot or are queued", |host| host.status.starting),
    ("host_orphans", "Labs that no environment owns", |host| host.status.orphans),
    ("host_blocked_labs", "Labs that cannot be stopped, saved or removed, up to 20", |host| {
        host.status.blocked.len() as i64
    }),
    ("host_needs_upgrade", "Whether its agent lacks template keys that the server has", |host| {
        host.status.needs_upgrade.into()
    }),
];

const POOLS: &[Reading<Pool>] = &[
    ("pool_wanted_labs", "Warm labs that the template asks for", |pool| pool.warm),
    ("pool_ready_labs", "Warm labs that can be claimed", |pool| pool.ready),
    ("pool_starting_labs", "Warm labs that boot", |pool| pool.starting),
    ("pool_failures", "Warm labs that failed in a row", |pool| pool.failures.into()),
    ("template_room_labs", "How many more students' labs fit the fleet", |pool| pool.room),
];

#[derive(Clone)]
pub struct Metrics {
    store: Store,
    policy: LiveFile<Policy>,
    api_certificate: Option<PathBuf>,
    started: Arc<OnceLock<()>>,
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
}

impl Metrics {
    pub fn new(store: Store, policy: LiveFile<Policy>, api_certificate: Option<PathBuf>) -> Self {
        // From a read's 2 ms to a slow start's two minutes.
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.002, 3.0, 11));
        let (started, requests) = Default::default();
        let durations = Family::new_with_constructor(histogram);
        Self { store, policy, api_certificate, started, requests, durations }
    }

    /// The database is migrated, and the API is about to answer.
    pub fn mark_started(&self) {
        let _ = self.started.set(());
    }

    /// `route` is a pattern, never a path that a caller wrote.
    pub fn count_request(&self, method: &str, route: &str, status: StatusCode, took: Duration) {
        let mut labels = vec![("method", method.into()), ("route", route.into())];
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
        labels.push(("status", status.as_str().into()));
        self.requests.get_or_create(&labels).inc();
    }

    async fn measure_fleet(&self, scrape: &mut Scrape) -> error::Result<()> {
        measure_hosts(scrape, &self.store.hosts().await?);
        let pools = service::pools(&self.store, &self.policy.get()).await?;
        for (name, help, read) in POOLS {
            let series = pools.iter().map(|pool| ([pool.template.as_str()], read(pool) as f64));
            scrape.gauges(name, help, ["template"], series);
        }

        let stats = self.store.stats().await?;
        let series = stats.iter().map(|row| ([row.status.as_str()], row.environments as f64));
        scrape.gauges("environments", "Environments that are not destroyed", ["status"], series);
        let degraded = stats.iter().map(|row| row.degraded).sum();
        scrape.gauge("environments_degraded", "Those that fail their health check", degraded);
        let unsaved = stats.iter().map(|row| row.unsaved).sum();
        scrape.gauge("environments_unsaved", "Those whose work could not be saved", unsaved);
        Ok(())
    }

    /// The controller's files, each read once however many hosts name them.
    async fn controller_files(&self) -> error::Result<HashSet<tls::Files>> {
        Ok(self.store.host_addresses().await?.iter().flat_map(|host| host.tls_files()).collect())
    }
}

fn measure_hosts(scrape: &mut Scrape, hosts: &[Host]) {
    for (name, help, read) in HOSTS {
        let series = hosts.iter().map(|host| ([host.id()], read(host) as f64));
        scrape.gauges(name, help, ["host"], series);
    }
    let mut rooms = |name, help, read: fn(&Host) -> Resources| {
        let series = hosts.iter().flat_map(|host| {
            let (id, room) = (host.id(), read(host));
            [
                ([id, "memory_bytes"], room.memory_mb as f64 * 1024.0 * 1024.0),
                ([id, "cpus"], room.milli_cpus as f64 / 1000.0),
                ([id, "labs"], room.labs as f64),
            ]
        });
        scrape.gauges(name, help, ["host", "resource"], series);
    };
    rooms("host_capacity", "What labs may reserve", |host| host.status.capacity);
    rooms("host_reserved", "What labs have reserved", |host| host.status.reserved);
    rooms("host_warm", "The reserved room that warm labs would give up", |host| host.status.warm);
    let repairs =
        hosts.iter().map(|host| ([host.id()], host.status.firewall_repairs.unsigned_abs()));
    scrape.counters("host_firewall_repairs", "Times its firewall was put back", ["host"], repairs);
}

impl Monitored for Metrics {
    /// Hosts do not count: with every one down, the API is still where an operator finds that out.
    async fn ready(&self) -> Result<(), &'static str> {
        self.started.get().ok_or("the database is being migrated")?;
        self.store.database.ping().await.or(Err("PostgreSQL does not answer"))
    }

    async fn measure(&self, scrape: &mut Scrape) {
        scrape.add("api_requests", "Requests that were answered", self.requests.clone());
        scrape.add("api_request_duration_seconds", "Time to answer", self.durations.clone());
        let valid = self.policy.problem().is_none();
        scrape.gauge("policy_valid", "Whether resource-policy.yaml loads", valid.into());

        let patience = scrape.patience;
        let fleet = async {
            self.measure_fleet(scrape).await?;
            self.controller_files().await
        };
        let files = tokio::time::timeout(patience, fleet).await.ok().and_then(Result::ok);
        scrape.gauge("database_up", "Whether the fleet could be read", files.is_some().into());
        let controller = files.iter().flatten().map(|files| files.expiry().ok()).min();
        let api = self.api_certificate.as_deref().map(|path| Some(Leaf::read(path).ok()?.expires));
        let expiries = [("controller", controller), ("api", api)];
        scrape.certificates(expiries.into_iter().filter_map(|(name, at)| Some((name, at?))));
    }
}
