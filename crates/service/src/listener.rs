//! Accepts HTTP connections, with TLS from files that reload, or plain.

use std::{convert::Infallible, io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use axum::response::Response;
use hyper::{Request, body::Incoming, server::conn::http1, service::Service};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::LiveFile;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

pub struct Listener {
    socket: TcpListener,
    tls: Option<watch::Receiver<TlsAcceptor>>,
    http: http1::Builder,
}

impl Listener {
    /// `tls` is a certificate chain and its key. `header_deadline` is also how long a connection
    /// may idle between requests.
    pub async fn bind(
        address: SocketAddr,
        tls: Option<(&Path, &Path)>,
        header_deadline: Duration,
    ) -> anyhow::Result<Self> {
        let tls = tls.map(|(chain, key)| follow_certificate(chain, key)).transpose()?;
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| format!("listening on {address}"))?;
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(header_deadline);
        Ok(Self { socket, tls, http })
    }

    /// Bounds what one connection buffers, and with that a request's head.
    pub fn buffering(mut self, bytes: usize) -> Self {
        self.http.max_buf_size(bytes);
        self
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Never ends.
    pub async fn serve<S>(mut self, service: S)
    where
        S: Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
    {
        loop {
            let (stream, _) = axum::serve::Listener::accept(&mut self.socket).await;
            let _ = stream.set_nodelay(true);
            let (http, service) = (self.http.clone(), service.clone());
            // Clients drop connections all the time, which is nothing to report.
            let Some(tls) = &self.tls else {
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
                continue;
            };
            let handshake = timeout(HANDSHAKE_DEADLINE, tls.borrow().accept(stream));
            tokio::spawn(async move {
                if let Ok(Ok(stream)) = handshake.await {
                    let _ =
                        http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
                }
            });
        }
    }
}

/// A renewal replaces two files, one after the other. The old pair serves until they match again.
fn follow_certificate(chain: &Path, key: &Path) -> anyhow::Result<watch::Receiver<TlsAcceptor>> {
    let mut chain = LiveFile::open(chain.into(), |pem| {
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
        ensure!(!chain.is_empty(), "it holds no PEM certificate");
        Ok(chain)
    })?;
    // The parser's own error can quote a line of the key.
    let mut key = LiveFile::open(key.into(), |pem| {
        PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().context("it holds no PEM private key")
    })?;
    let (sender, receiver) = watch::channel(acceptor(&chain.get(), &key.get())?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                () = chain.changed() => {}
                () = key.changed() => {}
            }
            match acceptor(&chain.get(), &key.get()) {
                Ok(acceptor) => drop(sender.send_replace(acceptor)),
                Err(error) => tracing::warn!("keeping the last good certificate: {error:#}"),
            }
        }
    });
    Ok(receiver)
}

fn acceptor(chain: &[CertificateDer<'static>], key: &PrivateKeyDer) -> anyhow::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain.to_vec(), key.clone_key())
        .context("using --tls-key with --tls-cert")?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
