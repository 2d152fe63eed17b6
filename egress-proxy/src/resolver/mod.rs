//! The labs' resolver. It points an allowed name at the lab's gateway address, where the proxy
//! serves it, and says that no other name exists. It asks nobody, so no query leaves the host.

mod answer;
mod noise;
mod udp;

use std::{io, net::Ipv4Addr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

pub use self::{noise::Noise, udp::Gateways};
use crate::{
    Proxy,
    labs::Lab,
    policy::{Policy, Reason, Refusal},
    relay::Activity,
};

/// A query holds one name of at most 255 bytes. The rest is room for EDNS options and padding.
const MAX_QUERY_BYTES: usize = 1232;

fn respond(proxy: &Proxy, lab: &Lab, gateway: Ipv4Addr, query: &[u8]) -> Option<Vec<u8>> {
    let policy = Policy { file: &proxy.allowlist.get(), template: &lab.allow };
    let answer = answer::answer(query, policy, gateway)?;
    if let Some(name) = answer.refused.filter(|name| !proxy.noise.covers(name)) {
        proxy.refusals.record(&lab.id, &Refusal::new(name.as_str(), Reason::DnsNotAllowed));
    }
    answer.message.to_vec().ok()
}

/// Answers queries until the lab closes the connection, stalls or sends something else.
pub async fn serve_tcp(
    proxy: &Proxy,
    lab: &Lab,
    gateway: Ipv4Addr,
    stream: &mut TcpStream,
    activity: &Activity,
) -> io::Result<()> {
    loop {
        let query = timeout(proxy.limits.header_timeout, read_query(stream)).await??;
        let reply = respond(proxy, lab, gateway, &query).ok_or(io::ErrorKind::InvalidData)?;
        let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
        stream.write_all(&[&length.to_be_bytes()[..], &reply].concat()).await?;
        activity.touch();
    }
}

async fn read_query(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let length = usize::from(stream.read_u16().await?);
    if length > MAX_QUERY_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut query = vec![0; length];
    stream.read_exact(&mut query).await?;
    Ok(query)
}
