//! What an allowed tunnel carries, and when it ends.

use rootnode_proto::ports;
use rootnode_tests::proxy_world::{ANN, BOB, LAN, Lab, PUBLIC, World, hello, soon, until};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

#[tokio::test]
async fn a_hello_may_come_with_the_connect_or_in_pieces_or_without_a_proxy_setting() {
    let _world = World::new("good.test\ngood.test:5000", &[]).await;
    let hello = hello("good.test");

    let mut eager = ANN.dial(ports::PROXY).await;
    eager.send([b"CONNECT GOOD.test.:5000 HTTP/1.0\r\n\r\n", &hello[..100]].concat()).await;
    assert_eq!(eager.ask("").await.status, 200);
    eager.send(&hello[100..]).await;
    eager.0.shutdown().await.unwrap();
    assert_eq!(eager.rest().await, hello);

    let record = |piece: &[u8]| [&hello[..3], &[0, piece.len() as u8], piece].concat();
    let records: Vec<_> = hello[5..].chunks(50).map(record).collect();
    let mut unaware = ANN.dial(ports::TLS).await;
    for record in &records {
        unaware.send(record).await;
    }
    unaware.0.shutdown().await.unwrap();
    assert_eq!(unaware.rest().await, records.concat());
}

/// More streams than a lab has pipes, so that both ways of relaying are in use.
#[tokio::test]
async fn large_streams_arrive_whole_and_unmixed_after_a_half_close() {
    let _world = World::new("good.test", &[]).await;
    let stream = async |lab: Lab, seed: u8| {
        let sent = (0..251).map(|byte| byte ^ seed).collect::<Vec<u8>>().repeat(32 * 1024);
        let (mut from, mut to) = tokio::io::split(lab.tunnel("good.test").await.0);
        let mut received = Vec::new();
        let sending = async {
            to.write_all(&sent).await?;
            to.shutdown().await
        };
        tokio::try_join!(sending, from.read_to_end(&mut received)).unwrap();
        assert!(received == sent, "stream {seed} differs");
    };
    let streams = (0..12).map(|seed| stream(if seed < 10 { ANN } else { BOB }, seed));
    soon("the streams", futures::future::join_all(streams)).await;
}

#[tokio::test]
async fn an_idle_tunnel_is_closed_at_both_ends() {
    let world = World::new("good.test", &["--idle-timeout", "2s"]).await;
    assert!(ANN.tunnel("good.test").await.rest().await.is_empty());
    until("the upstream end", async || world.origin.log().ended == 1).await;
}

#[tokio::test]
async fn a_dead_address_is_passed_over_and_a_dead_host_is_a_502() {
    let world = World::new(".test\n.test:9\n192.168.5.10:9", &[]).await;
    let _only_here = TcpListener::bind((PUBLIC, 9)).await.unwrap();
    world.dns.script("good.test", &[&[LAN, PUBLIC]]);
    world.dns.script("closed.test", &[&[LAN]]);
    world.dns.script("nowhere.test", &[&[]]);
    assert_eq!(ANN.connect("good.test:9").await.0.status, 200);
    assert_eq!(ANN.connect("closed.test:9").await.0.outcome(), (502, "UNREACHABLE"));
    assert_eq!(ANN.get("nowhere.test").await.outcome(), (502, "LOOKUP_FAILED"));
}
