//! TLS tunnels. Not one byte of a lab's goes upstream before its ClientHello has been accepted.

use std::io;

use bytes::Bytes;
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};

use super::{
    Session,
    hello::{self, Hello},
};
use crate::{
    policy::{self, Host, Reason, Refusal, TLS_PORT, Target},
    relay::Relay,
};

/// A fatal `access_denied` alert, which is all that can be said to a TLS client without its keys.
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// Serves a client that knows of no proxy and takes the gateway address for the host.
pub async fn by_server_name(session: &Session, client: &mut TcpStream) -> io::Result<()> {
    let hello = read_hello(session, client, Bytes::new()).await?;
    let opening = async {
        let hello = hello.map_err(Refusal::nameless)?;
        let name = hello.server_name.ok_or_else(|| Refusal::nameless(Reason::TlsNameMissing))?;
        let target = Target { host: Host::Name(name), port: TLS_PORT };
        Ok((session.open_tunnel(&target).await?, hello.bytes))
    };
    carry(session, client, opening.await).await
}

/// Serves a client that has been told that its CONNECT to `target` succeeded.
pub async fn after_connect(
    session: &Session,
    client: &mut TcpStream,
    early: Bytes,
    target: &Target,
    upstream: TcpStream,
) -> io::Result<()> {
    let hello = read_hello(session, client, early).await?.map_err(|reason| target.refused(reason));
    let opened = hello.and_then(|hello| {
        policy::server_name(target, hello.server_name.as_ref())?;
        Ok((upstream, hello.bytes))
    });
    carry(session, client, opened).await
}

async fn read_hello(
    session: &Session,
    client: &mut TcpStream,
    early: Bytes,
) -> io::Result<Result<Hello, Reason>> {
    let reading = timeout(session.proxy.limits.header_timeout, hello::read(client, &early));
    // A client of SMTP or the like stays silent, waiting for a greeting that it will not get.
    reading.await.unwrap_or(Ok(Err(Reason::NotTls)))
}

async fn carry(
    session: &Session,
    client: &mut TcpStream,
    opened: Result<(TcpStream, Vec<u8>), Refusal>,
) -> io::Result<()> {
    let mut upstream = match opened {
        Ok((mut upstream, hello)) => upstream.write_all(&hello).await.map(|()| upstream)?,
        Err(refusal) => {
            session.report(&refusal);
            return client.write_all(&ACCESS_DENIED).await;
        }
    };
    session.activity.touch();
    let (pipes, share) = (&session.proxy.pipes, &session.lab().pipes);
    Relay { pipes, share, activity: &session.activity }.between(client, &mut upstream).await
}
