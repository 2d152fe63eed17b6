//! Going out through a parent proxy, which is a real Squid.

use std::net::IpAddr;

use rootnode_proto::ports;
use rootnode_tests::proxy_world::{ANN, LAN, PUBLIC, Squid, World, hello};

/// Squid wants `ann:p@ss` and refuses one host. It leaves its `Via` header on what it forwards.
const RULES: &str = "acl ann req_header Proxy-Authorization ^Basic.YW5uOnBAc3M=$
acl banned dstdomain banned.test
http_access deny banned
http_access allow ann
http_access deny all";

async fn world(allowlist: &str) -> (World, Squid) {
    let world = World::new(allowlist, &["--parent-proxy", "http://ann:p%40ss@parent.lan:3128/"]);
    let world = world.await;
    world.dns.script("parent.lan", &[&[[192, 168, 5, 1].into()]]);
    (world, Squid::start(3128, 1, RULES).await)
}

#[tokio::test]
async fn allowed_traffic_goes_through_the_parent_with_its_credentials() {
    let (world, _squid) = world(".test").await;
    ANN.tunnel("good.test").await;
    assert!(ANN.dial(ports::TLS).await.echoes(&hello("good.test")).await);
    assert_eq!(ANN.get("good.test").await.status, 200);
    assert!(world.origin.log().requests[0].headers.contains_key("via"));
    assert_eq!(ANN.connect("banned.test:443").await.0.outcome(), (502, "PARENT_REFUSED"));

    // Only the second asker, the parent, gets an address.
    world.dns.script("outside.test", &[&[], &[PUBLIC]]);
    ANN.tunnel("outside.test").await;
}

#[tokio::test]
async fn a_parent_widens_nothing_and_a_listed_address_goes_around_it() {
    let (world, _squid) = world("mixed.test\n192.168.5.10:5000").await;
    world.dns.script("mixed.test", &[&[PUBLIC, LAN]]);
    assert_eq!(ANN.get("evil.test").await.outcome(), (403, "NOT_ALLOWED"));
    assert_eq!(ANN.get("mixed.test").await.outcome(), (403, "PRIVATE_ADDRESS"));
    assert_eq!(ANN.get("parent.lan:3128").await.outcome(), (403, "NOT_ALLOWED"));
    assert_eq!(ANN.get("192.168.5.10:5000").await.status, 200);
    let log = world.origin.log();
    assert_eq!(log.dialled, [IpAddr::from(LAN)]);
    assert_eq!(log.requests[0].headers.keys().collect::<Vec<_>>(), ["host"]);
}
