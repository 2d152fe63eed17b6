//! The labs' resolver.

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{RData, RecordType},
};
use rootnode_proto::ports;
use rootnode_tests::proxy_world::{ANN, BOB, Lab, World, soon};
use tokio::io::AsyncReadExt;

#[tokio::test]
async fn an_allowed_name_is_the_labs_own_gateway_and_nothing_is_asked_upstream() {
    let world = World::new(".good.test", &[]).await;
    for lab in [ANN, BOB] {
        let reply = lab.resolve("WWW.good.test.", RecordType::A).await;
        assert_eq!(reply.answers.len(), 1);
        assert_eq!(reply.answers[0].data, RData::A(lab.gateway.into()));
        assert_eq!(reply.queries[0].name().to_ascii(), "WWW.good.test.");
    }
    for kind in [RecordType::AAAA, RecordType::TXT, RecordType::HTTPS] {
        let reply = ANN.resolve("good.test", kind).await;
        assert_eq!((reply.metadata.response_code, reply.answers.len()), (ResponseCode::NoError, 0));
    }
    for kind in [RecordType::A, RecordType::TXT] {
        let reply = ANN.resolve("secret.evil.test", kind).await;
        assert_eq!(reply.metadata.response_code, ResponseCode::NXDomain);
    }
    assert_eq!(ANN.get("good.test").await.status, 200);
    assert_eq!(world.dns.asked(), ["good.test"]);
}

#[tokio::test]
async fn one_tcp_connection_carries_several_queries() {
    let _world = World::new("good.test", &[]).await;
    let mut wire = ANN.dial(ports::DNS).await;
    for (name, answers) in [("good.test", 1), ("evil.test", 0)] {
        let query = Lab::query(name, RecordType::A);
        wire.send([&[0, query.len() as u8], &query[..]].concat()).await;
        let mut reply = vec![0; soon("an answer", wire.0.read_u16()).await.unwrap().into()];
        wire.0.read_exact(&mut reply).await.unwrap();
        assert_eq!(Message::from_vec(&reply).unwrap().answers.len(), answers);
    }
}

#[tokio::test]
async fn a_proxy_bound_to_one_gateway_answers_there() {
    let _world = World::new("good.test", &["--listen", &ANN.gateway.to_string()]).await;
    assert_eq!(ANN.resolve("good.test", RecordType::A).await.answers.len(), 1);
    assert!(BOB.try_dial(ports::PROXY.listening).await.is_err());
}
