//! Accepts students' connections, with TLS from files that reload, or plain.

use std::{convert::Infallible, io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use hyper_util::rt::{TokioIo, TokioTimer};
use rootnode_service::LiveFile;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::watch,
    time::timeout,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use super::{Gateway, Settings, entry, lab::BUFFER_BYTES};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// Also how long a connection may idle. It outlasts the 60 s of common front proxies, which must
/// be the ones to close.
const HEADER_DEADLINE: Duration = Duration::from_secs(75);

pub struct Listener {
    socket: TcpListener,
    tls: Option<watch::Receiver<TlsAcceptor>>,
}

impl Listener {
    pub async fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let files = settings.tls_cert.as_ref().zip(settings.tls_key.as_ref());
        let tls = files.map(|(chain, key)| follow_certificate(chain, key)).transpose()?;
        let socket = TcpListener::bind(settings.listen).await;
        let socket = socket.with_context(|| format!("listening on {}", settings.listen))?;
        Ok(Self { socket, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub async fn serve(mut self, gateway: Arc<Gateway>) {
        loop {
            let (stream, _) = axum::serve::Listener::accept(&mut self.socket).await;
            let _ = stream.set_nodelay(true);
            let gateway = gateway.clone();
            let Some(tls) = &self.tls else {
                tokio::spawn(converse(stream, gateway));
                continue;
            };
            let handshake = timeout(HANDSHAKE_DEADLINE, tls.borrow().accept(stream));
            tokio::spawn(async move {
                if let Ok(Ok(stream)) = handshake.await {
                    converse(stream, gateway).await;
                }
            });
        }
    }
}

async fn converse<S>(stream: S, gateway: Arc<Gateway>)
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let service = hyper::service::service_fn(move |request| {
        let gateway = gateway.clone();
        async move { Ok::<_, Infallible>(entry::answer(&gateway, request).await) }
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE).max_buf_size(BUFFER_BYTES);
    // Browsers drop connections all the time, which is nothing to report.
    let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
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
