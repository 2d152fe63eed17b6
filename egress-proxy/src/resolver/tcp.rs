//! Queries over TCP.

use std::{io, net::Ipv4Addr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::query::{MAX_QUERY_BYTES, respond};
use crate::{labs::Lab, proxy::Proxy, relay::Activity};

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
