//! Asks a lab, from the host, whether it works. The lab is hostile, so its answer is bounded.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rootnode_proto::labhost::LabSpec;
use tokio::{net::TcpStream, time::timeout};

/// A lab is one hop away. Any longer, and the SYN was dropped.
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
/// The RootNode image's health page waits for kubectl.
const ANSWER_DEADLINE: Duration = Duration::from_secs(8);
const MAX_PAGE_BYTES: usize = 1024 * 1024;

/// From worst to best.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    Silent,
    Failing,
    /// The page is served, but lacks `health.contains`.
    Answering,
    Healthy,
}

pub struct Health {
    pub level: Level,
    /// Empty when healthy.
    pub reason: String,
}

pub async fn probe(address: Ipv4Addr, spec: &LabSpec) -> Health {
    let (port, path, expected) = (spec.port as u16, &spec.health_path, &spec.health_contains);
    let (level, reason) = match timeout(CONNECT_DEADLINE, TcpStream::connect((address, port))).await
    {
        Err(_) => (Level::Silent, format!("port {port} does not answer")),
        Ok(Err(error)) => (Level::Silent, format!("port {port}: {}", error.kind())),
        Ok(Ok(_)) if path.is_empty() => (Level::Healthy, String::new()),
        Ok(Ok(stream)) => match timeout(ANSWER_DEADLINE, Box::pin(get(stream, path))).await {
            Err(_) => (Level::Failing, format!("{path} took more than 8s")),
            Ok(Err(error)) => (Level::Failing, format!("{path}: {error:#}")),
            Ok(Ok(page)) if page.contains(expected) => (Level::Healthy, String::new()),
            Ok(Ok(_)) => (Level::Answering, format!("{path} does not contain {expected:?}")),
        },
    };
    Health { level, reason }
}

async fn get(stream: TcpStream, path: &str) -> anyhow::Result<String> {
    let request = http::Request::get(path)
        .header(http::header::HOST, stream.peer_addr()?.to_string())
        .header(http::header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
    let response = sender.send_request(request).await?;
    anyhow::ensure!(response.status().is_success(), "status {}", response.status().as_u16());
    let page = Limited::new(response.into_body(), MAX_PAGE_BYTES).collect().await;
    let page = page.map_err(anyhow::Error::from_boxed).context("reading the page")?;
    Ok(String::from_utf8_lossy(&page.to_bytes()).into_owned())
}
