//! Forwards plain HTTP requests, streaming their bodies both ways.
//!
//! A request is written anew from its parsed form, with the vetted host as its only `Host`. So the
//! server cannot read it as a request for another site, or as two requests.

use std::net::SocketAddrV4;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Session;
use crate::{
    policy::{HTTP_PORT, Reason, Refusal, Target},
    upstream::{Parent, Route},
};

/// What one side of a connection may buffer. hyper's default is six times as much.
pub const MAX_BUFFER_BYTES: usize = 64 * 1024;

/// Headers about one connection, which end with it.
const HOP_BY_HOP: [HeaderName; 9] = [
    header::CONNECTION,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

pub type Body = BoxBody<Bytes, hyper::Error>;

pub enum Failure {
    Refused(Refusal),
    /// The server closed a kept connection under a request. Closing the lab's in turn leaves the
    /// retry to the client, which knows whether one is safe.
    Stale,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Keeps at most one upstream connection for a lab's connection, and shares it with no other.
#[derive(Default)]
pub struct Forwarder(Mutex<Option<Link>>);

struct Link {
    target: Target,
    address: SocketAddrV4,
    sender: SendRequest<Body>,
    used: bool,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Forwarder {
    pub async fn forward(
        &self,
        session: &Session,
        target: &Target,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let linking = |route| self.link(session, target, route);
        let (mut link, parent) = session.reach(target, linking).await?;
        let request = outbound(request.map(|body| watched(session, body)), target, parent)
            .ok_or_else(|| target.refused(Reason::BadRequest))?;
        let mut response = match link.sender.send_request(request).await {
            Ok(response) => response,
            Err(_) if link.used => return Err(Failure::Stale),
            Err(error) if error.is_user() => return Err(target.refused(Reason::BadRequest).into()),
            Err(_) => return Err(target.refused(Reason::Unreachable).into()),
        };
        match response.status() {
            // No upgrade was offered, and passing one on would make an unchecked tunnel.
            StatusCode::SWITCHING_PROTOCOLS => {
                return Err(target.refused(Reason::BadRequest).into());
            }
            StatusCode::PROXY_AUTHENTICATION_REQUIRED if parent.is_some() => {
                return Err(target.refused(Reason::ParentRefused).into());
            }
            _ => {}
        }
        link.used = true;
        *self.0.lock() = Some(link);
        session.activity.touch();
        *response.version_mut() = Version::HTTP_11;
        remove_hop_by_hop(response.headers_mut());
        Ok(response.map(|body| watched(session, body)))
    }

    pub fn hang_up(&self) {
        *self.0.lock() = None;
    }

    /// The kept connection, if the route still leads where it does, or else a new one.
    async fn link<'a>(
        &self,
        session: &Session,
        target: &Target,
        route: Route<'a>,
    ) -> Result<(Link, Option<&'a Parent>), Reason> {
        let kept = self.0.lock().take();
        if let Some(mut link) = kept.filter(|k| k.target == *target && route.leads_to(k.address))
            && link.sender.ready().await.is_ok()
        {
            return Ok((link, route.parent));
        }
        let (stream, address) = route.dial().await?;
        let (sender, connection) = http1::Builder::new()
            .max_buf_size(MAX_BUFFER_BYTES)
            .title_case_headers(true)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|_| Reason::Unreachable)?;
        let _driver = AbortOnDropHandle::new(session.lab().tasks.spawn(connection));
        Ok((Link { target: target.clone(), address, sender, used: false, _driver }, route.parent))
    }
}

/// A body whose every piece keeps the connection from counting as idle.
fn watched(session: &Session, body: Incoming) -> Body {
    let activity = session.activity.clone();
    body.inspect_frame(move |_| activity.touch()).boxed()
}

/// `None` for a request that a server might frame differently from the proxy.
fn outbound<B>(
    mut request: Request<B>,
    to: &Target,
    parent: Option<&Parent>,
) -> Option<Request<B>> {
    let host = if to.port == HTTP_PORT { to.host.to_string() } else { to.to_string() };
    let (path, query) = (request.uri().path(), request.uri().query());
    let origin = if parent.is_some() { format!("http://{host}") } else { String::new() };
    let path = if parent.is_some() && path == "*" { "" } else { path };
    let query = query.map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{origin}{path}{query}").parse().ok()?;
    *request.version_mut() = Version::HTTP_11;

    let headers = request.headers_mut();
    let chunked = match headers.get_all(header::TRANSFER_ENCODING).iter().collect::<Vec<_>>()[..] {
        [] => false,
        [coding] if coding.as_bytes().eq_ignore_ascii_case(b"chunked") => true,
        _ => return None,
    };
    remove_hop_by_hop(headers);
    // hyper sends the lab its `100 Continue` as soon as the body is read.
    headers.remove(header::EXPECT);
    headers.insert(header::HOST, host.try_into().ok()?);
    if chunked {
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if let Some(parent) = parent {
        parent.authorize(headers);
    }
    Some(request)
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed = listed.flat_map(|names| names.split(',')).filter_map(|n| n.trim().parse().ok());
    let listed: Vec<HeaderName> = listed.collect();
    // Beside a transfer coding, a length is not the body's.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in listed.iter().chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
}
