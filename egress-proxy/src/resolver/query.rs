//! Answers one query, whichever way it came.

use std::net::Ipv4Addr;

use super::answer;
use crate::{
    labs::Lab,
    policy::{Policy, Reason, Refusal},
    proxy::Proxy,
};

/// A query holds one name of at most 255 bytes. The rest is room for EDNS options and padding.
pub const MAX_QUERY_BYTES: usize = 1232;

pub fn respond(proxy: &Proxy, lab: &Lab, gateway: Ipv4Addr, query: &[u8]) -> Option<Vec<u8>> {
    let policy = Policy { file: &proxy.allowlist.get(), template: &lab.allow };
    let answer = answer::answer(query, policy, gateway)?;
    if let Some(name) = answer.refused.filter(|name| !proxy.noise.covers(name)) {
        proxy.refusals.record(&lab.id, &Refusal::new(name.as_str(), Reason::DnsNotAllowed));
    }
    answer.message.to_vec().ok()
}
