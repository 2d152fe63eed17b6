//! The known ways to fool an allowlist.

use std::net::{IpAddr, Ipv4Addr};

use rootnode_proto::ports;
use rootnode_tests::proxy_world::{ANN, BOB, LAN, OWN, PUBLIC, World, hello, until};
use tokio::net::TcpStream;

const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

#[tokio::test]
async fn no_spelling_gets_a_refused_host_through_or_even_looked_up() {
    let list = "acl bad dstdomain bad.wild.test\nacl good dstdomain good.test .wild.test\n\
                http_access deny bad\nhttp_access allow good";
    let world = World::new(list, &[]).await;
    for (authority, reason) in [
        ("evil.test:80", "NOT_ALLOWED"),
        ("EVIL.test.:80", "NOT_ALLOWED"),
        ("BAD.wild.test:80", "DENIED"),
        ("bad.wild.test.:80", "DENIED"),
        ("bad.wild.test..:80", "BAD_HOST"),
        ("[bad.wild.test]:80", "BAD_HOST"),
        ("[good.test]:80", "BAD_HOST"),
        (".good.test:80", "BAD_HOST"),
        ("good.test@evil.test:80", "BAD_HOST"),
        ("evilwild.test:80", "NOT_ALLOWED"),
        ("x.good.test:80", "NOT_ALLOWED"),
        ("good.test.evil.test:80", "NOT_ALLOWED"),
        ("203.0.113.10:80", "IP_LITERAL"),
        ("[::ffff:203.0.113.10]:80", "IP_LITERAL"),
        ("3405803786:80", "BAD_HOST"),
        ("0xcb.0.113.10:80", "BAD_HOST"),
        ("good.test:22", "PORT_NOT_ALLOWED"),
        ("good.test:65616", "BAD_HOST"),
    ] {
        assert_eq!(ANN.get(authority).await.outcome(), (403, reason), "GET {authority}");
        assert_eq!(ANN.connect(authority).await.0.outcome(), (403, reason), "CONNECT {authority}");
        if authority.ends_with(":80") {
            let request = format!("GET / HTTP/1.1\r\nHost: {authority}\r\n\r\n");
            let reply = ANN.dial(ports::HTTP).await.ask(&request).await;
            assert_eq!(reply.outcome(), (403, reason), "Host: {authority}");
        }
    }
    for name in ["evil.test", "BAD.wild.test", "evilwild.test", "203.0.113.10"] {
        let mut wire = ANN.dial(ports::TLS).await;
        wire.send(hello(name)).await;
        assert_eq!(wire.rest().await, ACCESS_DENIED, "{name}");
    }

    assert_eq!(ANN.get("GOOD.test.").await.status, 200);
    assert_eq!(world.dns.asked(), ["good.test"]);
    assert_eq!(world.origin.log().dialled.len(), 1);
}

#[tokio::test]
async fn a_refusal_names_the_host_and_the_reason() {
    let _world = World::new("", &[]).await;
    let (reply, _) = ANN.connect("pypi.test:443").await;
    assert!(reply.head.starts_with("HTTP/1.1 403 Forbidden (pypi.test: NOT_ALLOWED)\r\n"));
    assert!(reply.body.contains("pypi.test: it is not on the allowlist"), "{reply:?}");
}

#[tokio::test]
async fn a_tunnel_carries_nothing_but_tls_for_the_host_that_was_allowed() {
    let world = World::new("good.test\nother.test\n203.0.113.10:443", &[]).await;
    let mut watcher = world.proxy.watch().await;
    let fronted = b"GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n".to_vec();
    let attempts = [
        ("good.test:443", hello("evil.test"), "evil.test", "TLS_NAME_MISMATCH"),
        ("good.test:443", hello("other.test"), "other.test", "TLS_NAME_MISMATCH"),
        ("good.test:443", hello("203.0.113.10"), "good.test", "TLS_NAME_MISSING"),
        ("203.0.113.10:443", hello("front.test"), "front.test", "TLS_NAME_MISMATCH"),
        ("good.test:80", fronted, "good.test", "NOT_TLS"),
        ("other.test:443", b"SSH-2.0-x\r\n".to_vec(), "other.test", "NOT_TLS"),
    ];
    for (authority, first, host, reason) in &attempts {
        let (reply, mut wire) = ANN.connect(authority).await;
        assert_eq!(reply.status, 200);
        wire.send(first).await;
        assert_eq!(wire.rest().await, ACCESS_DENIED);
        assert_eq!(watcher.count(ANN, host, reason).await, 1);
    }
    until("the upstream ends", async || world.origin.log().ended == attempts.len()).await;
    assert_eq!(world.origin.log().heard, 0);
    ANN.tunnel("good.test").await;
    ANN.tunnel("203.0.113.10").await;
}

#[tokio::test]
async fn an_allowed_name_does_not_lead_to_the_lan_the_host_or_another_lab() {
    let world = World::new(&format!("good.test\n{}:443", BOB.address), &[]).await;
    let places = [
        (LAN, "PRIVATE_ADDRESS"),
        (OWN, "HOST_ADDRESS"),
        (Ipv4Addr::LOCALHOST, "HOST_ADDRESS"),
        (ANN.gateway, "LAB_ADDRESS"),
        (BOB.address, "LAB_ADDRESS"),
    ];
    for (address, reason) in places {
        TcpStream::connect((address, 443)).await.expect("it answers those who may");
        world.dns.script("good.test", &[&[address]]);
        assert_eq!(ANN.get("good.test").await.outcome(), (403, reason));
        assert_eq!(ANN.connect("good.test:443").await.0.outcome(), (403, reason));
        let mut wire = ANN.dial(ports::TLS).await;
        wire.send(hello("good.test")).await;
        assert_eq!(wire.rest().await, ACCESS_DENIED);
    }
    assert_eq!(world.origin.log().dialled.len(), places.len());
}

#[tokio::test]
async fn a_second_dns_answer_is_never_the_one_dialled() {
    let world = World::new(".test", &[]).await;
    world.dns.script("mixed.test", &[&[LAN, PUBLIC, OWN]]);
    world.dns.script("turning.test", &[&[PUBLIC], &[LAN]]);
    ANN.tunnel("mixed.test").await;
    let mut kept = ANN.dial(ports::PROXY).await;
    assert_eq!(kept.get("turning.test").await.status, 200);
    assert_eq!(kept.get("turning.test").await.outcome(), (403, "PRIVATE_ADDRESS"));
    assert_eq!(world.origin.log().dialled, [IpAddr::from(PUBLIC); 2]);
}

#[tokio::test]
async fn a_listed_address_is_open_on_its_port_alone() {
    let world = World::new("192.168.5.10:5000\nmirror.test:5000\nmirror.test", &[]).await;
    world.dns.script("mirror.test", &[&[LAN]]);
    world.dns.script("alias.test", &[&[LAN]]);
    for (authority, outcome) in [
        ("192.168.5.10:5000", (200, "")),
        ("mirror.test:5000", (200, "")),
        ("192.168.5.10:80", (403, "IP_LITERAL")),
        ("192.168.5.11:5000", (403, "IP_LITERAL")),
        ("mirror.test:80", (403, "PRIVATE_ADDRESS")),
        ("alias.test:5000", (403, "NOT_ALLOWED")),
    ] {
        assert_eq!(ANN.get(authority).await.outcome(), outcome, "{authority}");
    }
}

#[tokio::test]
async fn one_templates_entries_do_nothing_for_anothers_labs() {
    let world = World::new("shared.test", &[]).await;
    world.dns.script("shared.test", &[&[LAN]]);
    let labs = [ANN.listed(&["own.test", "192.168.5.10:80"]), BOB.listed(&[])];
    world.proxy.set_labs(labs).await.unwrap();
    for (host, reason) in [
        ("own.test", "NOT_ALLOWED"),
        ("192.168.5.10", "IP_LITERAL"),
        ("shared.test", "PRIVATE_ADDRESS"),
    ] {
        assert_eq!(ANN.get(host).await.status, 200);
        assert_eq!(BOB.get(host).await.outcome(), (403, reason));
    }
    let a = hickory_proto::rr::RecordType::A;
    assert_eq!(ANN.resolve("own.test", a).await.answers.len(), 1);
    assert!(BOB.resolve("own.test", a).await.answers.is_empty());
}
