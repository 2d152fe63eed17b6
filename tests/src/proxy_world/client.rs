//! A lab's end of the wire, byte for byte, so that a test can send what no library would.

use std::{io, net::Ipv4Addr, sync::Arc};

use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use rootnode_proto::{egress::EgressLab, ports};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream, UdpSocket},
};

use super::soon;

#[derive(Clone, Copy)]
pub struct Lab {
    pub address: Ipv4Addr,
    pub gateway: Ipv4Addr,
}

impl Lab {
    pub const fn number(n: u16) -> Self {
        let subnet = Ipv4Addr::new(10, 200, 0, 0).to_bits() + 8 * n as u32;
        Self { address: Ipv4Addr::from_bits(subnet + 2), gateway: Ipv4Addr::from_bits(subnet + 1) }
    }

    pub fn id(self) -> String {
        format!("lab{:08x}", self.address.to_bits())
    }

    pub fn listed(self, allow: &[&str]) -> EgressLab {
        EgressLab {
            lab_id: self.id(),
            address: self.address.to_string(),
            gateway: self.gateway.to_string(),
            allow: allow.iter().map(|&entry| entry.into()).collect(),
        }
    }

    pub async fn try_dial(self, port: u16) -> io::Result<Wire> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind((self.address, 0).into())?;
        Ok(Wire(BufReader::new(socket.connect((self.gateway, port).into()).await?)))
    }

    pub async fn dial(self, port: ports::Port) -> Wire {
        self.try_dial(port.listening).await.unwrap()
    }

    /// A plain request through the proxy port.
    pub async fn get(self, authority: &str) -> Reply {
        self.dial(ports::PROXY).await.get(authority).await
    }

    pub async fn connect(self, authority: &str) -> (Reply, Wire) {
        let mut wire = self.dial(ports::PROXY).await;
        (wire.ask(&format!("CONNECT {authority} HTTP/1.1\r\nHost: x\r\n\r\n")).await, wire)
    }

    /// A tunnel to port 443 that is known to reach the origin.
    pub async fn tunnel(self, name: &str) -> Wire {
        let (reply, mut wire) = self.connect(&format!("{name}:443")).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        assert!(wire.echoes(&hello(name)).await);
        wire
    }

    pub async fn udp(self) -> UdpSocket {
        let socket = UdpSocket::bind((self.address, 0)).await.unwrap();
        socket.connect((self.gateway, ports::DNS.listening)).await.unwrap();
        socket
    }

    pub fn query(name: &str, kind: RecordType) -> Vec<u8> {
        let query = Query::query(Name::from_ascii(name).unwrap(), kind);
        Message::query().add_query(query).to_vec().unwrap()
    }

    pub async fn resolve(self, name: &str, kind: RecordType) -> Message {
        let (socket, mut reply) = (self.udp().await, [0; 512]);
        socket.send(&Self::query(name, kind)).await.unwrap();
        let length = soon("a DNS answer", socket.recv(&mut reply)).await.unwrap();
        Message::from_vec(&reply[..length]).unwrap()
    }
}

/// A real ClientHello. One for an address carries no server name.
pub fn hello(host: &str) -> Vec<u8> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let name = host.to_owned().try_into().unwrap();
    let mut bytes = Vec::new();
    ClientConnection::new(Arc::new(config), name).unwrap().write_tls(&mut bytes).unwrap();
    bytes
}

pub struct Wire(pub BufReader<TcpStream>);

#[derive(Debug, Default)]
pub struct Reply {
    /// Zero if the connection closed instead.
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The status, and the reason code if the proxy gave one.
    pub fn outcome(&self) -> (u16, &str) {
        (self.status, self.header("x-rootnode-refusal").unwrap_or_default())
    }
}

impl Wire {
    /// A failure shows in the reply, or in the lack of one.
    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = soon("room to send", self.0.write_all(bytes.as_ref())).await;
    }

    pub async fn get(&mut self, authority: &str) -> Reply {
        self.ask(&format!("GET http://{authority}/ HTTP/1.1\r\nHost: x\r\n\r\n")).await
    }

    /// Sends a request. Reads the reply's head, and its body if it has a length.
    pub async fn ask(&mut self, request: &str) -> Reply {
        self.send(request).await;
        let head = self.read_through("\r\n\r\n").await;
        let status = head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap());
        let reply = Reply { status, head, body: String::new() };
        let mut body = vec![0; reply.header("content-length").map_or(0, |n| n.parse().unwrap())];
        soon("a body", self.0.read_exact(&mut body)).await.unwrap();
        Reply { body: String::from_utf8_lossy(&body).into(), ..reply }
    }

    /// Reads lines until they end in `ending` or the connection closes.
    pub async fn read_through(&mut self, ending: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(ending) {
            let Ok(1..) = soon(ending, self.0.read_line(&mut text)).await else { break };
        }
        text
    }

    pub async fn echoes(&mut self, bytes: &[u8]) -> bool {
        self.send(bytes).await;
        let mut echo = vec![0; bytes.len()];
        soon("an echo", self.0.read_exact(&mut echo)).await.is_ok() && echo == bytes
    }

    /// Waits for the connection to close, and returns what arrived until then.
    pub async fn rest(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        let _ = soon("the connection to close", self.0.read_to_end(&mut rest)).await;
        rest
    }
}
