//! The TCP ports: who is let in, which protocol they are served, and when a connection is cut.

mod forward;
mod hello;
mod http;
mod session;
mod tunnel;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use rootnode_proto::ports::{self, Port};
use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
};

use self::session::{Service, Session};
use crate::{
    labs::{Admission, Pair},
    policy::{Reason, Refusal},
    proxy::Proxy,
    resolver,
};

/// A whole class starts at once. The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 4096;
/// A failed `accept` means a shortage of files or memory, which retrying at once does not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const SERVICES: [(Service, Port); ports::TCP.len()] = [
    (Service::Proxy, ports::PROXY),
    (Service::Http, ports::HTTP),
    (Service::Tls, ports::TLS),
    (Service::Dns, ports::DNS),
];

pub struct Listeners(Vec<(Service, TcpListener)>);

impl Listeners {
    pub fn bind(address: Ipv4Addr) -> anyhow::Result<Self> {
        let bound = SERVICES.into_iter().map(|(service, port)| {
            let address = SocketAddrV4::new(address, port.listening);
            Ok((service, listen(address).with_context(|| format!("listening on TCP {address}"))?))
        });
        bound.collect::<anyhow::Result<_>>().map(Self)
    }

    pub async fn serve(self, proxy: Arc<Proxy>) -> anyhow::Result<()> {
        let loops = self.0.into_iter().map(|(service, port)| accept(port, service, proxy.clone()));
        let ended = loops.collect::<JoinSet<_>>().join_next().await;
        anyhow::bail!("a listener stopped: {ended:?}")
    }
}

fn listen(address: SocketAddrV4) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    // Accepted connections inherit it.
    socket.set_nodelay(true)?;
    socket.bind(address.into())?;
    let listener = socket.listen(BACKLOG)?;
    // A request is answered soon, and the answer carries its acknowledgement. This is inherited
    // too, but only when set after `listen`.
    SockRef::from(&listener).set_tcp_quickack(false)?;
    Ok(listener)
}

async fn accept(listener: TcpListener, service: Service, proxy: Arc<Proxy>) {
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tracing::warn!("accepting a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let (SocketAddr::V4(peer), Ok(SocketAddr::V4(local))) = (peer, stream.local_addr()) else {
            continue;
        };
        let pair = Pair { address: *peer.ip(), gateway: *local.ip() };
        match proxy.labs.admit(pair) {
            Admission::Seated(seat) => {
                tokio::spawn(run(Session::new(proxy.clone(), seat), service, pair.gateway, stream));
            }
            Admission::Full(lab) => {
                proxy.refusals.record(&lab.id, &Refusal::nameless(Reason::TooManyConnections));
            }
            Admission::Stranger => tracing::debug!("{peer} is not a lab behind {local}"),
        }
    }
}

async fn run(session: Session, service: Service, gateway: Ipv4Addr, mut stream: TcpStream) {
    let (proxy, lab, activity) = (&*session.proxy, session.lab(), &*session.activity);
    let serving = async {
        match service {
            Service::Proxy | Service::Http => http::serve(&session, service, &mut stream).await,
            Service::Tls => tunnel::by_server_name(&session, &mut stream).await,
            Service::Dns if session.is_over_cap() => {
                session.report(&Refusal::nameless(Reason::TooManyConnections));
                Ok(())
            }
            Service::Dns => resolver::serve_tcp(proxy, lab, gateway, &mut stream, activity).await,
        }
    };
    let cut = tokio::select! {
        biased;
        () = lab.removed.cancelled() => true,
        () = activity.idle_for(proxy.limits.idle_timeout) => true,
        outcome = serving => {
            if let Err(error) = outcome {
                tracing::debug!(lab = %lab.id, "a connection failed: {error}");
            }
            false
        }
    };
    if cut {
        // A plain close goes on sending what is queued, perhaps to the address's next owner.
        let _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
    }
    // The socket closes before its seat is given back, which is what a lab's removal waits for.
    drop(stream);
    drop(session);
}
