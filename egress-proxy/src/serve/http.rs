//! HTTP from a lab: what each request asks for, and the answer when it is refused.

use std::io;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, uri::Scheme};
use http_body_util::{BodyExt, Empty, Full};
use hyper::{body::Incoming, ext::ReasonPhrase, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::{
    forward::{Body, Failure, Forwarder, MAX_BUFFER_BYTES},
    session::{Service, Session},
    tunnel,
};
use crate::policy::{HTTP_PORT, Reason, Refusal, Target};

/// Room for a registry's signed URL and bearer token together.
const MAX_HEAD_BYTES: usize = 32 * 1024;
/// Tells the proxy's own answers from a host's.
const REASON_HEADER: &str = "x-rootnode-refusal";

struct Connection<'a> {
    session: &'a Session,
    service: Service,
    forwarder: Forwarder,
    /// Left here by a CONNECT that succeeds, which ends the connection's life as HTTP.
    tunnel: Mutex<Option<(Target, TcpStream)>>,
}

pub async fn serve(session: &Session, service: Service, client: &mut TcpStream) -> io::Result<()> {
    let connection =
        Connection { session, service, forwarder: Forwarder::default(), tunnel: Mutex::default() };
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(session.proxy.limits.header_timeout)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_BUFFER_BYTES)
        .keep_alive(!session.is_over_cap())
        .half_close(true)
        .auto_date_header(false)
        .serve_connection(
            TokioIo::new(&mut *client),
            service_fn(|request| Box::pin(connection.respond(request))),
        );
    // Boxed, so that hyper's state is freed when the connection becomes a tunnel.
    let early = match Box::pin(serving.without_shutdown()).await {
        Ok(parts) => Bytes::copy_from_slice(&parts.read_buf),
        Err(error) => {
            if error.is_parse() {
                session.report(&Refusal::nameless(Reason::BadRequest));
            }
            return Err(io::Error::other(error));
        }
    };
    drop(connection.forwarder);
    let Some((target, upstream)) = connection.tunnel.into_inner() else { return Ok(()) };
    tunnel::after_connect(session, client, early, &target, upstream).await
}

impl Connection<'_> {
    async fn respond(&self, request: Request<Incoming>) -> io::Result<Response<Body>> {
        self.session.activity.touch();
        let is_connect = request.method() == Method::CONNECT;
        match self.carry_out(request).await {
            Ok(response) => Ok(response),
            Err(Failure::Stale) => Err(io::ErrorKind::ConnectionAborted.into()),
            Err(Failure::Refused(refusal)) => {
                self.session.report(&refusal);
                let mut response = explain(&refusal);
                if is_connect {
                    // What follows a CONNECT may be the start of TLS, and is no request.
                    let close = HeaderValue::from_static("close");
                    response.headers_mut().insert(header::CONNECTION, close);
                }
                Ok(response)
            }
        }
    }

    async fn carry_out(&self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let target = target(&request, self.service)?;
        if request.method() != Method::CONNECT {
            return Box::pin(self.forwarder.forward(self.session, &target, request)).await;
        }
        self.forwarder.hang_up();
        let upstream = self.session.open_tunnel(&target).await?;
        *self.tunnel.lock() = Some((target, upstream));
        Ok(Response::new(Empty::new().map_err(|never| match never {}).boxed()))
    }
}

/// On the proxy port the request line alone says where to go, whatever `Host` says.
fn target<B>(request: &Request<B>, service: Service) -> Result<Target, Refusal> {
    let uri = request.uri();
    let bad_request = || Refusal::new(uri.host().unwrap_or_default(), Reason::BadRequest);
    let is_connect = request.method() == Method::CONNECT;
    let target = match (service, uri.scheme(), uri.authority()) {
        (Service::Proxy, None, Some(to)) if is_connect => Target::parse(to.as_str(), None)?,
        _ if is_connect => return Err(bad_request()),
        (_, Some(scheme), Some(to)) if *scheme == Scheme::HTTP => {
            Target::parse(to.as_str(), Some(HTTP_PORT))?
        }
        (Service::Http, None, None) => {
            let mut hosts = request.headers().get_all(header::HOST).iter();
            let (Some(host), None) = (hosts.next(), hosts.next()) else {
                return Err(bad_request());
            };
            Target::parse(&String::from_utf8_lossy(host.as_bytes()), Some(HTTP_PORT))?
        }
        _ => return Err(bad_request()),
    };
    if service == Service::Http && target.port != HTTP_PORT {
        return Err(target.refused(Reason::BadRequest));
    }
    Ok(target)
}

fn explain(refusal: &Refusal) -> Response<Body> {
    let status = match refusal.reason {
        Reason::BadRequest => StatusCode::BAD_REQUEST,
        Reason::TooManyConnections | Reason::TooManyLookups => StatusCode::TOO_MANY_REQUESTS,
        Reason::LookupFailed | Reason::Unreachable | Reason::ParentRefused => {
            StatusCode::BAD_GATEWAY
        }
        _ => StatusCode::FORBIDDEN,
    };
    let text = Full::from(format!("This lab cannot reach {refusal}\n"));
    let mut response = Response::new(text.map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    headers.insert(REASON_HEADER, HeaderValue::from_static(refusal.reason.code()));
    // Of a refused CONNECT, many clients show the status line and nothing else.
    let phrase = status.canonical_reason().unwrap_or_default();
    let phrase = format!("{phrase} ({}: {})", refusal.host(), refusal.reason.code());
    if let Ok(phrase) = ReasonPhrase::try_from(phrase) {
        response.extensions_mut().insert(phrase);
    }
    response
}
