//! The resolver's UDP sockets, one for each gateway address.
//!
//! On a shared socket, one lab's flood would fill the queue and the kernel would drop everyone's
//! queries. With a socket each, a lab can fill only its own.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    io,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use governor::{Quota, RateLimiter};
use rootnode_proto::ports;
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

use super::query::{MAX_QUERY_BYTES, respond};
use crate::{labs::Pair, proxy::Proxy};

/// Far more than a cluster asks, and about one percent of a core.
const QUERIES_A_SECOND: NonZeroU32 = NonZeroU32::new(2000).unwrap();
/// How long a socket is left unread once it is over that rate. The kernel drops the excess.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Gateways {
    listen: Ipv4Addr,
    serving: HashMap<Ipv4Addr, AbortOnDropHandle<()>>,
    /// Keeps other users' programs off the port. What arrives here is for no lab and is never read.
    reservation: Socket,
}

impl Gateways {
    pub fn reserve(listen: Ipv4Addr) -> anyhow::Result<Self> {
        Ok(Self { listen, serving: HashMap::new(), reservation: bind(listen)? })
    }

    pub async fn serve_only(
        &mut self,
        wanted: &HashSet<Ipv4Addr>,
        proxy: &Arc<Proxy>,
    ) -> anyhow::Result<()> {
        let unwanted: Vec<_> = self.serving.extract_if(|at, _| !wanted.contains(at)).collect();
        for (_, task) in unwanted {
            task.abort();
            let _ = task.await;
        }
        for &gateway in wanted {
            let Entry::Vacant(place) = self.serving.entry(gateway) else { continue };
            let socket = if gateway == self.listen {
                self.reservation.try_clone()?
            } else if self.listen.is_unspecified() {
                bind(gateway)?
            } else {
                continue;
            };
            let serving = serve(UdpSocket::from_std(socket.into())?, gateway, proxy.clone());
            place.insert(AbortOnDropHandle::new(tokio::spawn(serving)));
        }
        Ok(())
    }
}

fn bind(address: Ipv4Addr) -> anyhow::Result<Socket> {
    let address = SocketAddrV4::new(address, ports::DNS.listening);
    let open = || -> io::Result<Socket> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        // Shares the port with the reservation, which the kernel permits to the same user alone.
        socket.set_reuse_port(true)?;
        // A lab may be listed before its bridge has the address.
        socket.set_freebind_v4(true)?;
        socket.bind(&address.into())?;
        Ok(socket)
    };
    open().with_context(|| format!("listening on UDP {address}"))
}

async fn serve(socket: UdpSocket, gateway: Ipv4Addr, proxy: Arc<Proxy>) {
    let rate = RateLimiter::direct(Quota::per_second(QUERIES_A_SECOND));
    let mut query = [0; MAX_QUERY_BYTES];
    loop {
        while rate.check().is_err() {
            tokio::time::sleep(PAUSE).await;
        }
        let Ok((length, SocketAddr::V4(peer))) = socket.recv_from(&mut query).await else {
            continue;
        };
        let Some(lab) = proxy.labs.get(Pair { address: *peer.ip(), gateway }) else { continue };
        if let Some(reply) = respond(&proxy, &lab, gateway, &query[..length]) {
            // A lost reply is asked for again.
            let _ = socket.send_to(&reply, peer).await;
        }
    }
}
