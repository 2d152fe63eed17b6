//! The parent proxy of a network that has no direct way out.

use std::str::FromStr;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, header};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;

use crate::policy::{HTTP_PORT, Reason, Target};

pub struct Parent {
    pub(super) at: Target,
    authorization: Option<HeaderValue>,
}

impl FromStr for Parent {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> anyhow::Result<Self> {
        // The URL may hold a password, so the error does not repeat it.
        Self::parse(url).context("--parent-proxy must be http://[USER:PASSWORD@]HOST:PORT")
    }
}

impl Parent {
    fn parse(url: &str) -> Option<Self> {
        let authority = url.strip_prefix("http://")?.trim_end_matches('/');
        let (authorization, host) = match authority.rsplit_once('@') {
            Some((credentials, host)) => (Some(basic(credentials)?), host),
            None => (None, authority),
        };
        Some(Self { at: Target::parse(host, Some(HTTP_PORT)).ok()?, authorization })
    }

    pub fn authorize(&self, headers: &mut HeaderMap) {
        if let Some(value) = &self.authorization {
            headers.insert(header::PROXY_AUTHORIZATION, value.clone());
        }
    }

    /// Turns `stream`, a connection to the parent, into a tunnel to `target`.
    pub(super) async fn tunnel(
        &self,
        stream: TcpStream,
        target: &Target,
    ) -> Result<TcpStream, Reason> {
        self.connect(stream, target).await.map_err(|error| {
            tracing::debug!("asking the parent proxy for {target}: {error:#}");
            Reason::ParentRefused
        })
    }

    async fn connect(&self, stream: TcpStream, target: &Target) -> anyhow::Result<TcpStream> {
        let authority = target.to_string();
        let request = Request::connect(&authority).header(header::HOST, &authority);
        let mut request = request.body(Empty::<Bytes>::new())?;
        self.authorize(request.headers_mut());
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .title_case_headers(true)
            .handshake(TokioIo::new(stream))
            .await?;
        let accepted = async move {
            let status = sender.send_request(request).await?.status();
            anyhow::ensure!(status.is_success(), "it answered {status}");
            Ok(())
        };
        let released = async { Ok(connection.without_shutdown().await?) };
        let ((), parts) = tokio::try_join!(accepted, released)?;
        anyhow::ensure!(parts.read_buf.is_empty(), "the host spoke first, which TLS never does");
        Ok(parts.io.into_inner())
    }
}

fn basic(credentials: &str) -> Option<HeaderValue> {
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let decoded: Vec<_> = percent_decode_str(&format!("{user}:{password}")).collect();
    let mut value =
        HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(decoded))).ok()?;
    value.set_sensitive(true);
    Some(value)
}
