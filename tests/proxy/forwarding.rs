//! Plain HTTP, through the proxy port and through port 80.

use rootnode_proto::ports;
use rootnode_tests::proxy_world::{ANN, World, until};

#[tokio::test]
async fn the_server_sees_the_vetted_host_and_no_hop_by_hop_header() {
    let world = World::new("good.test", &[]).await;
    let request = "POST http://GOOD.test./a?b=c HTTP/1.1\r\nHost: evil.test\r\nHost: worse.test\r\n\
                   Connection: x-hop, host, upgrade\r\nX-Hop: 1\r\nUpgrade: h2c\r\nX-End: 1\r\n\
                   Proxy-Authorization: Basic eA==\r\nContent-Length: 4\r\n\r\nbody";
    let reply = ANN.dial(ports::PROXY).await.ask(request).await;
    assert_eq!((reply.status, reply.body.as_str()), (200, "body"));
    assert_eq!((reply.header("x-end"), reply.header("x-hop")), (Some("1"), None));

    let seen = &world.origin.log().requests[0];
    let headers = seen.headers.iter().map(|(k, v)| format!("{k}: {}", v.to_str().unwrap()));
    let mut headers: Vec<_> = headers.collect();
    headers.sort();
    assert_eq!(seen.uri, "/a?b=c");
    assert_eq!(headers, ["content-length: 4", "host: good.test", "x-end: 1"]);
}

#[tokio::test]
async fn each_request_on_a_kept_connection_is_decided_anew() {
    let world = World::new("good.test\nother.test", &[]).await;
    let mut wire = ANN.dial(ports::HTTP).await;
    for (path, host, status) in [
        ("/", "good.test", 200),
        ("/", "evil.test", 403),
        ("http://evil.test/", "good.test", 403),
        ("/close", "good.test", 200),
        ("/", "good.test", 200),
        ("/", "other.test", 200),
    ] {
        let reply = wire.ask(&format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")).await;
        assert_eq!(reply.status, status, "{path} {host}");
    }
    let log = world.origin.log();
    assert_eq!((log.requests.len(), log.dialled.len()), (4, 3));
}

#[tokio::test]
async fn bodies_stream_both_ways() {
    let _world = World::new("good.test", &[]).await;
    let mut wire = ANN.dial(ports::PROXY).await;
    let head = "PUT http://good.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    assert_eq!(wire.ask(&format!("{head}5\r\nfirst\r\n")).await.status, 200);
    assert_eq!(wire.read_through("first\r\n").await, "5\r\nfirst\r\n");
    wire.send("4\r\nlast\r\n0\r\n\r\n").await;
    assert_eq!(wire.read_through("\r\n\r\n").await, "4\r\nlast\r\n0\r\n\r\n");
}

#[tokio::test]
async fn a_body_cannot_be_passed_off_as_a_second_request() {
    let world = World::new("good.test", &[]).await;
    let inner = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n";
    let length = inner.len();
    let framings = [
        format!("Connection: content-length\r\nContent-Length: {length}\r\n\r\n{inner}"),
        format!(
            "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n\
             {length:x}\r\n{inner}\r\n0\r\n\r\n"
        ),
    ];
    for framing in &framings {
        let mut wire = ANN.dial(ports::PROXY).await;
        wire.send(format!("POST http://good.test/ HTTP/1.1\r\n{framing}")).await;
        assert!(wire.read_through(inner).await.ends_with(inner));
    }
    until("the upstream ends", async || world.origin.log().ended == framings.len()).await;
    assert_eq!(world.origin.log().requests.len(), framings.len());
}

#[tokio::test]
async fn an_ambiguous_request_is_not_forwarded() {
    let world = World::new("good.test\ngood.test:5000", &[]).await;
    for (port, head) in [
        (ports::PROXY, "GET / HTTP/1.1\r\nHost: good.test"),
        (ports::PROXY, "GET https://good.test/ HTTP/1.1"),
        (ports::PROXY, "PUT http://good.test/ HTTP/1.1\r\nTransfer-Encoding: x, chunked"),
        (ports::PROXY, "PUT http://good.test/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2"),
        (ports::HTTP, "GET / HTTP/1.0"),
        (ports::HTTP, "GET / HTTP/1.1\r\nHost: good.test\r\nHost: evil.test"),
        (ports::HTTP, "GET / HTTP/1.1\r\nHost: good.test:5000"),
        (ports::HTTP, "CONNECT good.test:80 HTTP/1.1"),
    ] {
        let reply = ANN.dial(port).await.ask(&format!("{head}\r\n\r\n")).await;
        assert_eq!(reply.status, 400, "{head}");
    }
    assert_eq!(world.origin.log().heard, 0);
}
