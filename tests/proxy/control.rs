//! What the agent and the operator change while the proxy runs, and what it reports back.

use std::{fs, os::unix::fs::PermissionsExt};

use hickory_proto::rr::RecordType;
use rootnode_proto::{egress::EgressLab, ports};
use rootnode_tests::proxy_world::{ANN, BOB, Lab, World, until};

/// The proxy's TCP sockets that have `lab` as their peer, in any state.
fn sockets_towards(lab: Lab) -> usize {
    let peer = format!("{:08X}:", u32::from_ne_bytes(lab.address.octets()));
    let table = fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
    let peers = table.lines().filter_map(|line| line.split_whitespace().nth(2));
    peers.filter(|address| address.starts_with(&peer)).count()
}

#[tokio::test]
async fn set_labs_answers_once_a_dropped_labs_connections_are_gone_and_spares_the_rest() {
    let world = World::new("good.test", &[]).await;
    let mut kept = BOB.tunnel("good.test").await;
    let _tunnel = ANN.tunnel("good.test").await;
    let _awaiting_hello = ANN.connect("good.test:443").await;
    let mut http = ANN.dial(ports::PROXY).await;
    assert_eq!(http.get("good.test").await.status, 200);
    assert_eq!(sockets_towards(ANN), 3);

    world.proxy.set_labs((2..500).map(|n| Lab::number(n).listed(&[]))).await.unwrap();
    assert_eq!(sockets_towards(ANN), 0);
    until("the upstream ends", async || world.origin.log().ended == 3).await;
    assert_eq!(ANN.get("good.test").await.status, 0);
    assert!(kept.echoes(b"still here").await);
    assert_eq!(Lab::number(499).resolve("good.test", RecordType::A).await.answers.len(), 1);
}

#[tokio::test]
async fn a_new_lab_at_an_old_address_inherits_nothing() {
    let world = World::new("", &[]).await;
    world.proxy.set_labs([ANN.listed(&["own.test"])]).await.unwrap();
    let mut tunnel = ANN.tunnel("own.test").await;
    let successor = EgressLab { lab_id: "successor00".into(), ..ANN.listed(&[]) };
    world.proxy.set_labs([successor]).await.unwrap();
    assert!(!tunnel.echoes(b"anyone?").await);
    assert_eq!(ANN.get("own.test").await.outcome(), (403, "NOT_ALLOWED"));
}

#[tokio::test]
async fn a_bad_list_of_labs_changes_nothing() {
    let world = World::new("good.test", &[]).await;
    for bad in [
        BOB.listed(&[]),
        ANN.listed(&["*.test"]),
        EgressLab { lab_id: "short".into(), ..ANN.listed(&[]) },
        EgressLab { address: "::1".into(), ..ANN.listed(&[]) },
    ] {
        let status = world.proxy.set_labs([BOB.listed(&[]), bad]).await.unwrap_err();
        assert_eq!(status.code(), tonic::Code::InvalidArgument);
    }
    assert_eq!(ANN.get("good.test").await.status, 200);
}

#[tokio::test]
async fn the_control_socket_is_private() {
    let world = World::new("", &[]).await;
    assert_eq!(world.proxy.socket().metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn an_edit_applies_to_the_next_request_and_a_bad_one_keeps_the_last_good_list() {
    let world = World::new("old.test", &[]).await;
    let mut kept = ANN.dial(ports::PROXY).await;
    assert_eq!(kept.get("old.test").await.status, 200);

    world.proxy.edit_allowlist("new.test");
    until("the reload", async || kept.get("new.test").await.status == 200).await;
    assert_eq!(kept.get("old.test").await.outcome(), (403, "NOT_ALLOWED"));
    assert!(ANN.resolve("old.test", RecordType::A).await.answers.is_empty());

    world.proxy.edit_allowlist("old.test\n*.test");
    until("the complaint", async || world.proxy.log().contains("line 2")).await;
    assert_eq!(ANN.get("new.test").await.status, 200);
    assert_eq!(ANN.get("old.test").await.status, 403);
}

#[tokio::test]
async fn refusals_are_held_until_watched_and_counted_once() {
    let world = World::new("good.test", &[]).await;
    for _ in 0..20 {
        ANN.connect("EVIL.test:443").await;
    }
    BOB.get("good.test:22").await;
    for name in ["pypi.test", "pypi.test.svc.cluster.local", "k8s-lab"] {
        BOB.resolve(name, RecordType::A).await;
        BOB.resolve(name, RecordType::AAAA).await;
    }
    world.proxy.set_labs([ANN.listed(&[])]).await.unwrap();

    let mut watcher = world.proxy.watch().await;
    assert_eq!(watcher.count(ANN, "evil.test", "NOT_ALLOWED").await, 20);
    assert_eq!(watcher.count(BOB, "good.test:22", "PORT_NOT_ALLOWED").await, 1);
    assert_eq!(watcher.count(BOB, "pypi.test", "DNS_NOT_ALLOWED").await, 1);
    assert_eq!(watcher.rows, 3);

    ANN.get("evil.test").await;
    watcher.next_batch().await;
    assert_eq!((watcher.count(ANN, "evil.test", "NOT_ALLOWED").await, watcher.rows), (21, 4));
}

#[tokio::test]
async fn a_lab_that_names_endless_hosts_fills_only_its_own_share() {
    let world = World::new("", &[]).await;
    let mut wire = ANN.dial(ports::PROXY).await;
    for n in 0..300 {
        wire.get(&format!("h{n}.test")).await;
    }
    BOB.get("wanted.test").await;
    let mut watcher = world.proxy.watch().await;
    assert_eq!(watcher.count(ANN, "*", "NOT_ALLOWED").await, 300 - 32);
    assert_eq!(watcher.count(BOB, "wanted.test", "NOT_ALLOWED").await, 1);
    assert_eq!(watcher.rows, 32 + 2);
}
