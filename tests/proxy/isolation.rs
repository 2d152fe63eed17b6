//! Only labs are served, and no lab can spoil it for another.

use std::io::ErrorKind;

use futures::future::join_all;
use hickory_proto::rr::RecordType;
use rootnode_proto::ports;
use rootnode_tests::proxy_world::{ANN, BOB, LAN, Lab, OWN, World, hello, until};

async fn assert_served(lab: Lab, name: &str) {
    assert_eq!(lab.resolve(name, RecordType::A).await.answers.len(), 1);
    assert_eq!(lab.get(name).await.status, 200);
    assert!(lab.dial(ports::TLS).await.echoes(&hello(name)).await);
}

async fn assert_ignored(caller: Lab) {
    let query = Lab::query("good.test", RecordType::A);
    for (port, request) in [
        (ports::PROXY, b"GET http://good.test/ HTTP/1.0\r\n\r\n".to_vec()),
        (ports::HTTP, b"GET / HTTP/1.0\r\nHost: good.test\r\n\r\n".to_vec()),
        (ports::TLS, hello("good.test")),
        (ports::DNS, [&[0, query.len() as u8], &query[..]].concat()),
    ] {
        let mut wire = caller.dial(port).await;
        wire.send(request).await;
        assert!(wire.rest().await.is_empty(), "port {}", port.dialled);
    }
}

#[tokio::test]
async fn nobody_but_a_lab_at_its_own_gateway_is_served() {
    let _world = World::new("good.test", &[]).await;
    for stranger in [
        Lab { address: LAN, gateway: OWN },
        Lab { address: LAN, ..ANN },
        Lab { gateway: OWN, ..ANN },
        Lab { address: BOB.address, ..ANN },
        Lab::number(3),
    ] {
        let socket = stranger.udp().await;
        socket.send(&Lab::query("good.test", RecordType::A)).await.unwrap();
        assert_ignored(stranger).await;
        // A gateway's queries are answered in order, so the stranger's has been passed over by now.
        assert_served(ANN, "good.test").await;
        let unanswered = socket.into_std().unwrap().recv(&mut [0; 512]).unwrap_err();
        assert_eq!(unanswered.kind(), ErrorKind::WouldBlock);
    }
}

#[tokio::test]
async fn a_dead_proxy_carries_nothing_and_a_restarted_one_waits_to_be_told_the_labs() {
    let mut world = World::new("good.test", &[]).await;
    let mut tunnel = ANN.tunnel("good.test").await;
    world.proxy.kill();
    assert!(!tunnel.echoes(b"anyone?").await);
    for port in ports::TCP {
        assert!(ANN.try_dial(port.listening).await.is_err());
    }
    world.proxy.restart().await;
    assert_ignored(ANN).await;
    world.proxy.set_labs([ANN.listed(&[])]).await.unwrap();
    assert_served(ANN, "good.test").await;
}

#[tokio::test]
async fn a_lab_at_its_cap_is_told_so_and_disturbs_no_other() {
    let world = World::new("good.test", &["--max-connections", "5"]).await;
    let mut held = join_all((0..5).map(|_| ANN.tunnel("good.test"))).await;
    assert_eq!(ANN.get("good.test").await.outcome(), (429, "TOO_MANY_CONNECTIONS"));
    let mut excess = join_all((0..100).map(|_| ANN.dial(ports::PROXY))).await;
    assert!(excess[99].rest().await.is_empty());
    world.proxy.watch().await.count(ANN, "good.test", "TOO_MANY_CONNECTIONS").await;

    assert_served(BOB, "good.test").await;
    assert!(held[0].echoes(b"still here").await);
    drop((held, excess));
    until("room again", async || ANN.get("good.test").await.status == 200).await;
}

#[tokio::test]
async fn slow_requests_are_cut_off_and_disturb_no_other_lab() {
    let _world = World::new("good.test", &["--header-timeout", "2s"]).await;
    let mut slow = vec![ANN.connect("good.test:443").await.1];
    for (port, start) in [
        (ports::PROXY, &b"GET http://good.test/ HTTP/1.1\r\nX-"[..]),
        (ports::HTTP, b""),
        (ports::TLS, &hello("good.test")[..40]),
        (ports::DNS, &[0, 40, 1]),
    ] {
        for _ in 0..40 {
            let mut wire = ANN.dial(port).await;
            wire.send(start).await;
            slow.push(wire);
        }
    }
    assert_served(BOB, "good.test").await;
    join_all(slow.iter_mut().map(|wire| wire.rest())).await;
}

#[tokio::test]
async fn malformed_and_oversized_requests_end_their_own_connection_alone() {
    let world = World::new("good.test", &[]).await;
    let mut tunnel = BOB.tunnel("good.test").await;
    let huge_head = format!("GET http://good.test/ HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(40_000));
    let endless_hello = [&[22, 3, 1, 0, 4, 1, 0, 255, 0][..], &[22, 3, 1, 0, 1, 0].repeat(8000)];
    for bytes in [huge_head.as_bytes(), &endless_hello.concat(), &[255; 100_000], b"\0\x01 x\r\n"] {
        for port in ports::TCP {
            let mut wire = ANN.dial(port).await;
            wire.send(bytes).await;
            wire.rest().await;
        }
        ANN.udp().await.send(&bytes[..bytes.len().min(60_000)]).await.unwrap();
    }
    assert_eq!(world.origin.log().heard, 1);
    assert!(tunnel.echoes(b"still here").await);
    assert_served(BOB, "good.test").await;
    assert_served(ANN, "good.test").await;
}

#[tokio::test]
async fn a_dns_flood_costs_another_lab_not_one_query() {
    let _world = World::new("good.test", &[]).await;
    let (flood, query) = (ANN.udp().await, Lab::query("evil.test", RecordType::A));
    for _ in 0..20 {
        for _ in 0..2000 {
            flood.send(&query).await.unwrap();
        }
        assert_eq!(BOB.resolve("good.test", RecordType::A).await.answers.len(), 1);
    }
}

#[tokio::test]
async fn lookups_that_hang_hold_up_only_the_lab_that_asked() {
    let world = World::new(".good.test", &[]).await;
    let mut waiting = Vec::new();
    for n in 0..200 {
        let mut wire = ANN.dial(ports::PROXY).await;
        wire.send(format!("CONNECT silent{n}.good.test:443 HTTP/1.1\r\n\r\n")).await;
        waiting.push(wire);
    }
    until("the first lookups", async || world.dns.asked().len() >= 4).await;
    assert_served(BOB, "fresh.good.test").await;
    let names: std::collections::HashSet<_> = world.dns.asked().into_iter().collect();
    assert!(names.len() < 50, "{names:?}");
}

#[tokio::test]
async fn a_lab_that_asks_for_name_after_name_is_slowed_alone() {
    let _world = World::new(".good.test:9\n.good.test", &[]).await;
    let mut n = 0;
    until("the limit", async || {
        let names: Vec<_> = (n..n + 50).map(|n| format!("n{n}.good.test:9")).collect();
        n += 50;
        let replies = join_all(names.iter().map(|name| ANN.get(name))).await;
        replies.iter().any(|reply| reply.outcome() == (429, "TOO_MANY_LOOKUPS"))
    })
    .await;
    assert_served(BOB, "fresh.good.test").await;
}
