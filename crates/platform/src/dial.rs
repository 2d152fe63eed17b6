//! Dials a lab host's agent over mTLS, and believes only the host that it meant to reach.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use anyhow::Context;
use http::Uri;
use hyper_util::rt::TokioIo;
use rootnode_certs::{Leaf, Role, tls};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{self, Channel};

use crate::text;

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// For any one call. A probe may itself take 10 s.
pub const CALL_DEADLINE: Duration = Duration::from_secs(15);
const DEFAULT_PORT: u16 = 7443;

/// It has a host and perhaps a port, and nothing else. `Uri` takes a port that it cannot read for none.
pub fn is_origin(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default();
    let read = uri.port_u16().map_or(host.into(), |port| format!("{host}:{port}"));
    !host.is_empty()
        && uri.authority().is_some_and(|authority| *authority == *read)
        && uri.path_and_query().is_some_and(|rest| rest == "/")
}

/// An agent's `https://` address.
#[derive(Clone)]
pub struct Endpoint(Uri);

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if ["unix://", "tcp://", "ssh://", "npipe://"].iter().any(|docker| text.starts_with(docker))
        {
            return Err("this is a Docker URL; give the https:// address of the host's \
                        labhost-agent, which talks to Docker itself");
        }
        let uri = text.parse::<Uri>().ok().filter(|uri| {
            uri.scheme_str() == Some("https") && is_origin(uri) && uri.port_u16() != Some(0)
        });
        uri.map(Self).ok_or("must be the agent's address, such as https://lab1.example.org:7443")
    }
}

impl Endpoint {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        text.parse().map_err(anyhow::Error::msg).context("endpoint")
    }

    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(DEFAULT_PORT)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.to_string().trim_end_matches('/'))
    }
}

/// Reads the certificate files anew each time, so a replaced one needs no restart. Also
/// returns the certificate that the host proved.
pub async fn connect(
    lab_host_id: &str,
    endpoint: &str,
    identity: &tls::Files,
    tune: impl FnOnce(transport::Endpoint) -> transport::Endpoint,
) -> anyhow::Result<(Channel, Leaf)> {
    let endpoint = Endpoint::parse(endpoint)?;
    let name = Role::Host(lab_host_id.parse()?).server_name()?;
    let tls = TlsConnector::from(Arc::new(identity.client()?));
    let dial = async {
        let stream = TcpStream::connect((endpoint.host(), endpoint.port())).await?;
        stream.set_nodelay(true)?;
        tls.connect(name, stream).await
    };
    let stream = tokio::time::timeout(CONNECT_DEADLINE, dial)
        .await
        .unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()))
        .with_context(|| format!("connecting to the agent at {endpoint}"))?;
    let proved = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let proved = Leaf::parse(proved.context("the agent showed no certificate")?)?;

    // TLS is done, so tonic is told `http`. It gets this one connection and no way to make
    // another: whoever reconnects must compare the host's listing first.
    let mut stream = Some(TokioIo::new(stream));
    let once = move |_| std::future::ready(stream.take().context("the connection closed"));
    let channel = tune(Channel::from_static("http://agent"))
        .origin(endpoint.0)
        .timeout(CALL_DEADLINE)
        .connect_with_connector(tower::service_fn(once))
        .await?;
    Ok((channel, proved))
}

/// A gRPC error in one short line. tonic's own text is a debug dump, and the agent chose part of it.
pub fn explain(status: tonic::Status) -> anyhow::Error {
    let cause = anyhow::Chain::new(&status).skip(1).last().map(ToString::to_string);
    let text = cause.unwrap_or_else(|| status.message().to_owned());
    anyhow::Error::msg(text::line(&text).unwrap_or_else(|| status.code().to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_dialled_as_it_is_written_or_is_refused() {
        for (text, host, port) in [("https://lab1/", "lab1", 7443), ("https://[::1]:9", "::1", 9)] {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!((endpoint.host(), endpoint.port()), (host, port));
        }
        for bad in
            ["lab1:74430", "lab1:port", "lab1:0", ":7443", "me:secret@lab1", "lab1/?a", "lab1/a"]
        {
            assert!(format!("https://{bad}").parse::<Endpoint>().is_err(), "{bad}");
        }
    }
}
