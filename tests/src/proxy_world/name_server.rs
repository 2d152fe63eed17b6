//! The upstream DNS server. Every name is at [`PUBLIC`] unless a test says otherwise, except that a
//! name starting with `silent` is never answered.

use std::{collections::HashMap, net::Ipv4Addr, sync::Arc};

use hickory_proto::{
    op::Message,
    rr::{RData, Record},
};
use parking_lot::Mutex;
use tokio::net::UdpSocket;

use super::PUBLIC;

#[derive(Clone, Default)]
pub struct NameServer(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    scripts: HashMap<String, Vec<Vec<Ipv4Addr>>>,
    asked: Vec<String>,
}

impl NameServer {
    pub const ADDRESS: &str = "203.0.113.53";

    pub async fn start() -> Self {
        let socket = UdpSocket::bind((Self::ADDRESS, 53)).await.unwrap();
        let server = Self::default();
        let state = server.0.clone();
        tokio::spawn(async move {
            let mut query = [0; 1500];
            while let Ok((length, peer)) = socket.recv_from(&mut query).await {
                let reply = state.lock().answer(Message::from_vec(&query[..length]).unwrap());
                if let Some(reply) = reply {
                    socket.send_to(&reply.to_vec().unwrap(), peer).await.unwrap();
                }
            }
        });
        server
    }

    /// Gives these answers in turn, none of them to be cached, and the last from then on.
    pub fn script(&self, name: &str, answers: &[&[Ipv4Addr]]) {
        self.0.lock().scripts.insert(name.into(), answers.iter().map(|a| a.to_vec()).collect());
    }

    pub fn asked(&self) -> Vec<String> {
        self.0.lock().asked.clone()
    }
}

impl State {
    fn answer(&mut self, request: Message) -> Option<Message> {
        let query = request.queries[0].clone();
        let name = query.name().to_ascii().trim_end_matches('.').to_lowercase();
        self.asked.push(name.clone());
        let (addresses, ttl) = match self.scripts.get_mut(&name) {
            Some(script) if script.len() > 1 => (script.remove(0), 0),
            Some(script) => (script[0].clone(), 0),
            None if name.starts_with("silent") => return None,
            None => (vec![PUBLIC], 3600),
        };
        let records = addresses
            .into_iter()
            .map(|address| Record::from_rdata(query.name().clone(), ttl, RData::A(address.into())))
            .filter(|record| record.record_type() == query.query_type());
        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        reply.metadata.recursion_available = true;
        reply.add_answers(records).add_query(query);
        Some(reply)
    }
}
