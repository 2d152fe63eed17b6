//! Sends real packets from inside a namespace, and tells whether they arrived.

use std::{
    io::Read,
    net::{IpAddr, SocketAddr, TcpListener, UdpSocket},
    time::Duration,
};

use rootnode_tests::world::Network;
use socket2::{Domain, Protocol, Socket, Type};

/// A connection that is let through is made within the `connect` call, on any machine.
const GIVE_UP: Duration = Duration::from_millis(1200);

fn socket(
    from: &Network,
    source: Option<IpAddr>,
    to: SocketAddr,
    kind: Type,
) -> std::io::Result<Socket> {
    let socket = from.enter(|| Socket::new(Domain::for_address(to), kind, None))?;
    if let Some(source) = source {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    Ok(socket)
}

pub fn connects(from: &Network, source: Option<IpAddr>, to: SocketAddr) -> bool {
    socket(from, source, to, Type::STREAM).unwrap().connect_timeout(&to.into(), GIVE_UP).is_ok()
}

pub fn send_udp(from: &Network, source: Option<IpAddr>, to: SocketAddr, payload: &[u8], ttl: u32) {
    let socket = socket(from, source, to, Type::DGRAM).unwrap();
    if to.is_ipv4() {
        socket.set_ttl_v4(ttl).unwrap();
    }
    socket.send_to(payload, &to.into()).unwrap();
}

/// Listens on one port, for TCP and UDP over IPv4 and IPv6, and for all ICMP.
pub struct Target {
    _tcp: TcpListener,
    udp: UdpSocket,
    icmp: Socket,
}

impl Target {
    pub const PORT: u16 = 9000;

    pub fn new(network: &Network) -> Self {
        let target = network.enter(|| Self {
            _tcp: TcpListener::bind(("::", Self::PORT)).unwrap(),
            udp: UdpSocket::bind(("::", Self::PORT)).unwrap(),
            icmp: Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::ICMPV4)).unwrap(),
        });
        target.udp.set_nonblocking(true).unwrap();
        target.icmp.set_nonblocking(true).unwrap();
        target
    }

    /// Whether `payload` has arrived since the last look, in a datagram or quoted by an ICMP error.
    pub fn got(&self, payload: &str) -> bool {
        let (mut buffer, mut got) = ([0; 2048], false);
        while let Ok(length) =
            self.udp.recv(&mut buffer).or_else(|_| (&self.icmp).read(&mut buffer))
        {
            got |= String::from_utf8_lossy(&buffer[..length]).contains(payload);
        }
        got
    }
}
