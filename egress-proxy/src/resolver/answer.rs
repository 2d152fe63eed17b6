//! From a query's bytes to its answer, as a pure function.

use std::net::Ipv4Addr;

use hickory_proto::{
    op::{Message, MessageType, OpCode, Query, ResponseCode},
    rr::{DNSClass, RData, Record, RecordType},
};
use rootnode_proto::allow::Name;

use crate::policy::Policy;

/// The proxy decides each connection anew, so a cached answer grants nothing. A refusal carries no
/// SOA record and is not cached at all, which lets a newly allowed name work at once.
const TTL_SECONDS: u32 = 30;

pub struct Answer {
    pub message: Message,
    /// The name, if its address was asked for and refused. Clients ask for AAAA beside A, and
    /// counting both would count every attempt twice.
    pub refused: Option<Name>,
}

/// `None` for bytes that are not a DNS query.
pub fn answer(bytes: &[u8], policy: Policy, gateway: Ipv4Addr) -> Option<Answer> {
    let request = Message::from_vec(bytes).ok()?;
    if request.metadata.message_type != MessageType::Query {
        return None;
    }
    let mut message = Message::response(request.metadata.id, request.metadata.op_code);
    message.metadata.recursion_desired = request.metadata.recursion_desired;
    message.metadata.recursion_available = true;
    let mut refused = None;
    message.metadata.response_code = match &request.queries[..] {
        _ if request.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
        [query] => {
            message.add_query(query.clone());
            let wants_address =
                query.query_type() == RecordType::A && query.query_class() == DNSClass::IN;
            match host_name(query) {
                // Other types get an empty answer: NXDOMAIN would deny the A record too.
                Some(name) if policy.resolves(&name) => {
                    let record = RData::A(gateway.into());
                    let record = Record::from_rdata(query.name().clone(), TTL_SECONDS, record);
                    message.add_answers(wants_address.then_some(record));
                    ResponseCode::NoError
                }
                name => {
                    refused = name.filter(|_| wants_address);
                    ResponseCode::NXDomain
                }
            }
        }
        _ => ResponseCode::FormErr,
    };
    Some(Answer { message, refused })
}

fn host_name(query: &Query) -> Option<Name> {
    // A dot inside a label is printed with a backslash, which no host name holds.
    query.name().to_ascii().parse().ok()
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr;
    use proptest::prelude::*;

    use super::*;
    use crate::policy::Rules;

    fn query(labels: &[&str]) -> Vec<u8> {
        let name = rr::Name::from_labels(labels.iter().map(|label| label.as_bytes())).unwrap();
        Message::query().add_query(Query::query(name, RecordType::A)).to_vec().unwrap()
    }

    fn ask(bytes: &[u8]) -> Option<Message> {
        let policy = Policy { file: &".a.test".parse().unwrap(), template: &Rules::default() };
        answer(bytes, policy, Ipv4Addr::new(10, 200, 0, 1)).map(|answer| answer.message)
    }

    #[test]
    fn a_dot_inside_a_label_is_not_a_label_boundary() {
        assert_eq!(ask(&query(&["x", "a", "test"])).unwrap().answers.len(), 1);
        let reply = ask(&query(&["x.a", "test"])).unwrap();
        assert_eq!(reply.metadata.response_code, ResponseCode::NXDomain);
    }

    #[test]
    fn a_response_is_not_answered() {
        assert!(ask(&ask(&query(&["a", "test"])).unwrap().to_vec().unwrap()).is_none());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_query_gets_silence_or_one_small_datagram(
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
        ) {
            let long = "x".repeat(60);
            let mut bytes = query(&[&long, &long, &long, &long, "a", "test"]);
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            if let Some(reply) = ask(&bytes) {
                prop_assert!(reply.to_vec().unwrap().len() <= 512);
            }
        }
    }
}
