//! A sealed world for `egress-proxy` alone: two labs, an upstream DNS server and a server that plays
//! every host.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod client;
mod name_server;
mod namespace;
mod origin;
mod proxy;
mod squid;

use std::{net::Ipv4Addr, time::Duration};

pub use self::{
    client::{Lab, hello},
    name_server::NameServer,
    namespace::{ip, seal},
    origin::Origin,
    proxy::Proxy,
    squid::Squid,
};

pub const PUBLIC: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
pub const LAN: Ipv4Addr = Ipv4Addr::new(192, 168, 5, 10);
/// The lab host's own address, in a range that counts as public.
pub const OWN: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
pub const POOL: &str = "10.200.0.0/16";

pub const ANN: Lab = Lab::number(1);
pub const BOB: Lab = Lab::number(2);

/// Reached only by a test that is failing.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

pub struct World {
    pub proxy: Proxy,
    pub dns: NameServer,
    pub origin: Origin,
}

impl World {
    /// A world in which the proxy serves [`ANN`] and [`BOB`].
    pub async fn new(allowlist: &str, flags: &[&str]) -> Self {
        seal();
        let (dns, origin) = (NameServer::start().await, Origin::start().await);
        let proxy = Proxy::start(allowlist, flags).await;
        proxy.set_labs([ANN.listed(&[]), BOB.listed(&[])]).await.unwrap();
        Self { proxy, dns, origin }
    }
}

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waiting for {what}"))
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(POLL).await;
        }
    };
    soon(what, polling).await;
}
