//! The host's own addresses, which may well be public ones.

use std::{
    collections::HashSet,
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use ipnet::Ipv4Net;
use parking_lot::Mutex;

use crate::policy::Surroundings;

/// Listing the interfaces of hundreds of labs takes milliseconds: too long for every connection.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct Interfaces(Mutex<(Instant, Arc<Surroundings>)>);

impl Interfaces {
    pub fn new() -> anyhow::Result<Self> {
        let own = list().context("listing this host's addresses, which needs AF_NETLINK")?;
        let around = Surroundings { pool: Ipv4Net::default(), own };
        Ok(Self(Mutex::new((Instant::now(), Arc::new(around)))))
    }

    /// `None` if the addresses cannot be listed, in which case nothing can be vetted.
    pub fn surroundings(&self, pool: Ipv4Net) -> Option<Arc<Surroundings>> {
        let mut latest = self.0.lock();
        if latest.0.elapsed() > FRESH_FOR || latest.1.pool != pool {
            let own = list().inspect_err(|e| tracing::warn!("listing this host's addresses: {e}"));
            *latest = (Instant::now(), Arc::new(Surroundings { pool, own: own.ok()? }));
        }
        Some(latest.1.clone())
    }
}

fn list() -> nix::Result<HashSet<Ipv4Addr>> {
    let interfaces = nix::ifaddrs::getifaddrs()?;
    Ok(interfaces.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip())).collect())
}
