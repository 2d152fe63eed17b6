//! The way that control calls take to one agent. It bounds their answers, and can move to a new
//! connection while streams go on over the old one.

use std::{
    convert::Infallible,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::ensure;
use futures::{StreamExt, future::BoxFuture};
use http_body_util::{BodyStream, Limited, StreamBody};
use rootnode_certs::{Leaf, Role, tls::Stamp};
use rootnode_platform::dial::{self, CALL_DEADLINE, Endpoint};
use rootnode_proto::labhost::lab_host_client::LabHostClient;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};
use tonic::{Status, body::Body, transport::Channel};
use tower::ServiceExt;

use super::Address;

/// Their callers bound these themselves.
const STREAMS: [&str; 3] = ["/Watch", "/Save", "/Canary"];
/// One message of tonic's largest size, with its prefix.
const MAX_ANSWER_BYTES: usize = (4 << 20) + 5;

pub type Agent = LabHostClient<AgentChannel>;

pub async fn connect(address: &Address) -> anyhow::Result<Agent> {
    Ok(Agent::new(AgentChannel::open(address).await?))
}

#[derive(Clone)]
struct Connection {
    channel: Channel,
    host: Leaf,
    /// Of the files that it was made with.
    stamp: Stamp,
}

impl Connection {
    async fn open(address: &Address) -> anyhow::Result<Self> {
        // A row with a Docker URL has no certificate paths either, and the URL is what to fix first.
        Endpoint::parse(&address.endpoint)?;
        let files = address.tls_files()?;
        let stamp = files.stamp();
        let (channel, host) =
            dial::connect(&address.lab_host_id, &address.endpoint, &files, |http2| http2).await?;
        Ok(Self { channel, host, stamp })
    }
}

#[derive(Clone)]
pub struct AgentChannel(watch::Sender<Connection>);

impl AgentChannel {
    pub async fn open(address: &Address) -> anyhow::Result<Self> {
        Ok(Self(watch::Sender::new(Connection::open(address).await?)))
    }

    /// The certificate that the host proved in the latest handshake.
    pub fn host(&self) -> Leaf {
        self.0.borrow().host.clone()
    }

    /// Shakes hands again when our files change, since an agent takes no call on the strength of a
    /// lapsed certificate, and before the host's expires. Ends when the host cannot prove itself.
    pub async fn refresh_tls(&self, address: &Address) -> anyhow::Result<Infallible> {
        let files = address.tls_files()?;
        loop {
            let Connection { host, stamp, .. } = self.0.borrow().clone();
            let every =
                host.look_every().min(files.leaf().map_or(Duration::MAX, |l| l.look_every()));
            let again = Instant::now() + host.left() / 2;
            sleep(every).await;
            while files.stamp() == stamp && Instant::now() < again {
                sleep(every).await;
            }
            // Files that are half replaced say nothing about the host.
            if files.verify_caller(&Role::Controller).is_ok() {
                self.0.send_replace(Connection::open(address).await?);
            } else {
                ensure!(!host.left().is_zero(), "the certificates of both ends have lapsed");
            }
        }
    }
}

impl tower::Service<http::Request<Body>> for AgentChannel {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let streams = STREAMS.iter().any(|name| request.uri().path().ends_with(name));
        let answer = self.0.borrow().channel.clone().oneshot(request);
        Box::pin(async move { Ok(answer.await?.map(|b| if streams { b } else { bounded(b) })) })
    }
}

/// tonic's deadline ends at the headers, and it reads on to the trailers however far off they are.
fn bounded(body: Body) -> Body {
    let deadline = Instant::now() + CALL_DEADLINE;
    let frames = BodyStream::new(Limited::new(body, MAX_ANSWER_BYTES));
    Body::new(StreamBody::new(futures::stream::try_unfold(frames, move |mut frames| async move {
        let frame = timeout_at(deadline, frames.next()).await.ok();
        let frame = frame.filter(|_| Instant::now() < deadline);
        let frame = frame.ok_or_else(|| Status::deadline_exceeded("the answer never ended"))?;
        let frame = frame.transpose().map_err(Status::from_error)?;
        Ok::<_, Status>(frame.map(|frame| (frame, frames)))
    })))
}
