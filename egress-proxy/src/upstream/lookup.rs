//! Upstream DNS, behind a cache that all labs share. A lab is charged only for what it misses.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, NameServerConfig, ResolverConfig},
    net::runtime::TokioRuntimeProvider,
};
use parking_lot::RwLock;
use rootnode_proto::allow::Name;

use crate::{labs::Lab, policy::Reason};

/// Far more than a class uses. A lab that fills it costs the others one lookup a name.
const MAX_NAMES: usize = 4096;
/// Enough to get past a dead server or two.
const MAX_ADDRESSES: usize = 16;
/// A CDN moves its names, whatever lifetime an answer claims.
const MAX_LIFETIME: Duration = Duration::from_secs(300);
/// Spares the DNS server a retry loop, and is soon over once the server is back.
const FAILURE_LIFETIME: Duration = Duration::from_secs(2);
/// One server's time to answer, and the time for all of them and their retries.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Lookups {
    resolver: TokioResolver,
    cache: RwLock<HashMap<Name, Found>>,
}

struct Found {
    addresses: Arc<[Ipv4Addr]>,
    until: Instant,
}

impl Lookups {
    pub fn new(servers: &[SocketAddr]) -> anyhow::Result<Self> {
        let mut builder = if servers.is_empty() {
            TokioResolver::builder_tokio()
                .context("reading /etc/resolv.conf; name a DNS server there or with --dns")?
        } else {
            let config = ResolverConfig::from_name_servers(servers.iter().map(server).collect());
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        };
        let options = builder.options_mut();
        options.ip_strategy = LookupIpStrategy::Ipv4Only;
        options.timeout = QUERY_TIMEOUT;
        options.cache_size = 0;
        Ok(Self { resolver: builder.build()?, cache: RwLock::default() })
    }

    /// The name's addresses, of which there are none if the lookup fails.
    pub async fn addresses(&self, name: &Name, lab: &Lab) -> Result<Arc<[Ipv4Addr]>, Reason> {
        if let Some(addresses) = self.cached(name) {
            return Ok(addresses);
        }
        let _turn = lab.lookups.acquire().await;
        // The connections of one pull arrive together, and the first has fetched the answer.
        if let Some(addresses) = self.cached(name) {
            return Ok(addresses);
        }
        if lab.lookup_rate.check().is_err() {
            return Err(Reason::TooManyLookups);
        }
        let found = Box::pin(self.ask(name)).await.unwrap_or_else(|error| {
            tracing::debug!("looking up {name}: {error}");
            Found { addresses: [].into(), until: Instant::now() + FAILURE_LIFETIME }
        });
        let addresses = found.addresses.clone();
        let mut cache = self.cache.write();
        if cache.len() >= MAX_NAMES {
            cache.clear();
        }
        cache.insert(name.clone(), found);
        Ok(addresses)
    }

    fn cached(&self, name: &Name) -> Option<Arc<[Ipv4Addr]>> {
        let cache = self.cache.read();
        let found = cache.get(name).filter(|found| found.until > Instant::now())?;
        Some(found.addresses.clone())
    }

    async fn ask(&self, name: &Name) -> anyhow::Result<Found> {
        // Fully qualified, so that no search domain makes it a name that nobody allowed.
        let labels = name.as_str().split('.').map(str::as_bytes);
        let lookup = self.resolver.lookup_ip(hickory_proto::rr::Name::from_labels(labels)?);
        let lookup = tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await??;
        let addresses = lookup.iter().filter_map(|address| match address {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        });
        Ok(Found {
            addresses: addresses.take(MAX_ADDRESSES).collect(),
            until: lookup.valid_until().min(Instant::now() + MAX_LIFETIME),
        })
    }
}

fn server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}
