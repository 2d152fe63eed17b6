//! A sealed world for `egress-proxy` alone: two labs, an upstream DNS server and a server that plays
//! every host.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod addresses;
mod client;
mod name_server;
mod namespace;
mod origin;
mod proxy;
mod squid;
mod wait;

pub use self::{
    addresses::{LAN, OWN, POOL, PUBLIC},
    client::{Lab, hello},
    name_server::NameServer,
    namespace::{ip, seal},
    origin::Origin,
    proxy::Proxy,
    squid::Squid,
    wait::{soon, until},
};

pub const ANN: Lab = Lab::number(1);
pub const BOB: Lab = Lab::number(2);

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
