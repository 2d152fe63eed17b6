//! Byte streams to one lab, through its host's agent.
//!
//! Each lab has an mTLS connection of its own. So whatever a lab or its student does to HTTP/2's
//! windows and limits, they do to nobody else, and never to control calls.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use rootnode_certs::tls;
use rootnode_platform::dial;
use rootnode_proto::{
    labhost::{TunnelRequest, tunnel_client::TunnelClient},
    tunnel::{CHUNK_BYTES, CONNECTION_WINDOW, MAX_MESSAGE_BYTES, STREAM_WINDOW},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Mutex, OwnedSemaphorePermit, mpsc},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{
    io::{CopyToBytes, SinkWriter, StreamReader},
    sync::PollSender,
};
use tonic::{Code, Status, transport::Channel};

use crate::store::Route;

/// Notices a host that went away without a word.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Tunnels {
    lab_id: String,
    lab_host_id: String,
    endpoint: String,
    agent: Mutex<Option<Arc<TunnelClient<Channel>>>>,
}

impl Tunnels {
    pub fn new(route: &Route) -> Self {
        Self {
            lab_id: route.lab_id.clone(),
            lab_host_id: route.lab_host_id.clone(),
            endpoint: route.endpoint.clone(),
            agent: Mutex::default(),
        }
    }

    /// `place` is held until both directions have ended.
    pub async fn open(
        &self,
        identity: &tls::Files,
        place: OwnedSemaphorePermit,
    ) -> anyhow::Result<Box<dyn Duplex>> {
        let place = Arc::new(place);
        let agent = self.agent(identity, None).await?;
        match self.call(&agent, place.clone()).await {
            // Anything but the agent's own refusal may be a connection that has died since.
            Err(status) if status.code() != Code::FailedPrecondition => {
                self.call(&*self.agent(identity, Some(&agent)).await?, place).await
            }
            outcome => outcome,
        }
        .map_err(dial::explain)
    }

    /// The connection to the agent, made anew if it is still the one that `failed`.
    async fn agent(
        &self,
        identity: &tls::Files,
        failed: Option<&Arc<TunnelClient<Channel>>>,
    ) -> anyhow::Result<Arc<TunnelClient<Channel>>> {
        let mut held = self.agent.lock().await;
        held.take_if(|held| failed.is_some_and(|failed| Arc::ptr_eq(held, failed)));
        if let Some(agent) = &*held {
            return Ok(agent.clone());
        }
        let channel = dial::connect(&self.lab_host_id, &self.endpoint, identity, |http2| {
            http2
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_frame_size(MAX_MESSAGE_BYTES as u32)
                .http2_keep_alive_interval(KEEPALIVE)
                .keep_alive_timeout(KEEPALIVE)
        });
        let agent =
            TunnelClient::new(channel.await?.0).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(held.insert(Arc::new(agent)).clone())
    }

    async fn call(
        &self,
        agent: &TunnelClient<Channel>,
        place: Arc<OwnedSemaphorePermit>,
    ) -> Result<Box<dyn Duplex>, Status> {
        let (sender, written) = mpsc::channel::<Bytes>(1);
        let first = TunnelRequest { lab_id: self.lab_id.clone(), data: Bytes::new() };
        let held = place.clone();
        let chunks = ReceiverStream::new(written).flat_map(move |mut data| {
            let _held = &held;
            futures::stream::iter(std::iter::from_fn(move || {
                (!data.is_empty()).then(|| data.split_to(data.len().min(CHUNK_BYTES)))
            }))
        });
        let messages = chunks.map(|data| TunnelRequest { data, ..Default::default() });
        let opened = agent.clone().open(futures::stream::iter([first]).chain(messages)).await?;

        let read = opened.into_inner().map_err(io::Error::other).map_ok(move |message| {
            let _held = &place;
            message.data
        });
        let write = PollSender::new(sender).sink_map_err(|_| io::ErrorKind::BrokenPipe);
        let write = SinkWriter::new(CopyToBytes::new(write));
        Ok(Box::new(tokio::io::join(StreamReader::new(read), write)))
    }
}
