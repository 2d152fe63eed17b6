//! The way out: from a target to a vetted [`Route`], and from a route to a connection.
//!
//! Only [`Upstream::route`] makes a route, and it decides before it looks anything up. A direct
//! route holds the very addresses that it vetted, so there is no second lookup to answer otherwise.

mod interfaces;
mod lookup;
mod parent;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use ipnet::Ipv4Net;
use socket2::SockRef;
use tokio::{
    net::{TcpSocket, TcpStream},
    time::timeout,
};

pub use self::parent::Parent;
use self::{interfaces::Interfaces, lookup::Lookups};
use crate::{
    labs::Lab,
    policy::{Grant, Host, Policy, Reason, Target},
};

/// How long an address may stay silent while the name has another to try.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_secs(3);

pub struct Upstream {
    lookups: Lookups,
    interfaces: Interfaces,
    parent: Option<Parent>,
}

pub struct Route<'a> {
    addresses: Vec<SocketAddrV4>,
    /// Whose addresses those are, if not the target's.
    pub parent: Option<&'a Parent>,
}

impl Upstream {
    pub fn new(dns: &[SocketAddr], parent: Option<Parent>) -> anyhow::Result<Self> {
        Ok(Self { lookups: Lookups::new(dns)?, interfaces: Interfaces::new()?, parent })
    }

    pub async fn route(
        &self,
        target: &Target,
        policy: Policy<'_>,
        lab: &Lab,
        pool: Ipv4Net,
    ) -> Result<Route<'_>, Reason> {
        policy.target(target)?;
        let found = self.addresses(&target.host, lab).await?;
        let around = self.interfaces.surroundings(pool).ok_or(Reason::Unreachable)?;
        let verdicts = found.iter().map(|&ip| {
            let address = SocketAddrV4::new(ip, target.port);
            policy.address(address, &around).map(|grant| (address, grant))
        });
        let objection = verdicts.clone().find_map(Result::err);
        let usable = verdicts.flatten().filter(|(_, grant)| {
            // A listed address is the operator's own, which a parent may have no route to.
            self.parent.is_none() || *grant == Grant::Listed
        });
        let addresses: Vec<_> = usable.map(|(address, _)| address).collect();
        match (&self.parent, objection) {
            _ if !addresses.is_empty() => Ok(Route { addresses, parent: None }),
            // A parent picks among the name's addresses itself, so one bad address is too many.
            (_, Some(reason)) => Err(reason),
            (None, None) => Err(Reason::LookupFailed),
            // Where only the parent has outside DNS, no address is found and the name must do.
            (Some(parent), None) => {
                let found = self.addresses(&parent.at.host, lab).await?;
                let addresses = found.iter().map(|&ip| SocketAddrV4::new(ip, parent.at.port));
                Ok(Route { addresses: addresses.collect(), parent: Some(parent) })
            }
        }
    }

    async fn addresses(&self, host: &Host, lab: &Lab) -> Result<Arc<[Ipv4Addr]>, Reason> {
        match host {
            Host::Name(name) => self.lookups.addresses(name, lab).await,
            Host::Address(address) => Ok([*address].into()),
        }
    }
}

impl Route<'_> {
    pub fn leads_to(&self, address: SocketAddrV4) -> bool {
        self.addresses.contains(&address)
    }

    /// Connects to the first address that answers, and says which one that is.
    pub async fn dial(&self) -> Result<(TcpStream, SocketAddrV4), Reason> {
        for (tried, &address) in (1..).zip(&self.addresses) {
            let attempt = if tried == self.addresses.len() {
                connect(address).await
            } else {
                timeout(NEXT_ADDRESS_AFTER, connect(address)).await.map_err(Into::into).flatten()
            };
            match attempt {
                Ok(stream) => return Ok((stream, address)),
                Err(error) => tracing::debug!("connecting to {address}: {error}"),
            }
        }
        Err(Reason::Unreachable)
    }

    /// Opens a byte stream to `target` itself, through the parent if the route has one.
    pub async fn tunnel(&self, target: &Target) -> Result<TcpStream, Reason> {
        let (stream, _) = self.dial().await?;
        match self.parent {
            // Boxed, so that a tunnel without a parent does not carry an HTTP client's state.
            Some(parent) => Box::pin(parent.tunnel(stream, target)).await,
            None => Ok(stream),
        }
    }
}

async fn connect(address: SocketAddrV4) -> io::Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    // This side speaks first, so its first bytes can carry the handshake's last acknowledgement.
    SockRef::from(&socket).set_tcp_quickack(false)?;
    socket.connect(address.into()).await
}
