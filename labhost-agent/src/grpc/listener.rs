//! Accepts mTLS connections. A peer that is neither controller nor gateway never reaches gRPC.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use futures::{Stream, StreamExt};
use rootnode_certs::Serving;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_stream::wrappers::TcpListenerStream;

use crate::settings::Settings;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// Bounds what peers without a certificate can make the agent hold.
const HANDSHAKES_AT_ONCE: usize = 1024;

pub struct Listener {
    socket: TcpListener,
    pub(super) tls: Arc<Serving>,
}

impl Listener {
    pub async fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let tls = Arc::new(Serving::open(settings.tls_files(), settings.role())?);
        let socket = TcpListener::bind(settings.listen).await;
        Ok(Self {
            socket: socket.with_context(|| format!("listening on {}", settings.listen))?,
            tls,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn connections(self) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
        TcpListenerStream::new(self.socket)
            .map(move |accepted| handshake(self.tls.clone(), accepted))
            .buffer_unordered(HANDSHAKES_AT_ONCE)
            .filter_map(async |stream| stream.map(Ok))
    }
}

async fn handshake(
    tls: Arc<Serving>,
    accepted: io::Result<TcpStream>,
) -> Option<TlsStream<TcpStream>> {
    let Ok(stream) = accepted else {
        // Out of descriptors. Holding the place slows accepting down.
        sleep(Duration::from_secs(1)).await;
        return None;
    };
    let peer = stream.peer_addr().ok()?;
    stream.set_nodelay(true).ok()?;
    let tls = TlsAcceptor::from(tls.config());
    match timeout(HANDSHAKE_DEADLINE, tls.accept(stream)).await.ok()? {
        Ok(stream) => Some(stream),
        // A port check, which says nothing.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
        Err(error) => {
            tracing::warn!(%peer, "refused a connection: {error}");
            None
        }
    }
}
