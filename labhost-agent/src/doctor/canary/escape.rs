//! Tries to get out of a lab, with sockets opened in its network namespace, so that the image
//! needs no tools. It sends only to addresses on which it listens itself.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use rootnode_doctor::Check;
use rootnode_proto::{LabId, ports};

use crate::{doctor::look::RESTART_AGENT, namespace::NetworkNamespace, subnet::Subnet};

/// Every listener is on this machine. Any longer, and the packet was dropped.
const PATIENCE: Duration = Duration::from_secs(2);
/// Bounds the test on a host with very many addresses, all of which one rule covers.
const MAX_HOST_ADDRESSES: usize = 4;
/// Bounds the reading, should a stranger send to a listener too.
const MAX_DATAGRAMS: usize = 100;
const FROM_LAB: &[u8] = b"rootnode canary: from the lab";
const FROM_HOST: &[u8] = b"rootnode canary: from the host";

pub struct Lab {
    network: NetworkNamespace,
    subnet: Subnet,
}

impl Lab {
    pub fn open(pid: i64, subnet: Subnet) -> anyhow::Result<Self> {
        Ok(Self { network: NetworkNamespace::of(pid)?, subnet })
    }
}

struct Listener {
    tcp: TcpListener,
    udp: UdpSocket,
}

impl Listener {
    fn bind(address: Ipv4Addr) -> anyhow::Result<Self> {
        let (tcp, udp) = (TcpListener::bind((address, 0))?, UdpSocket::bind((address, 0))?);
        udp.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { tcp, udp })
    }

    /// Sends a datagram, and says whether a connection opens.
    fn knock(&self, words: &[u8]) -> anyhow::Result<bool> {
        // A refusal of the datagram shows as its not arriving.
        let _ = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?.send_to(words, self.udp.local_addr()?);
        Ok(TcpStream::connect_timeout(&self.tcp.local_addr()?, PATIENCE).is_ok())
    }

    /// Knocks as the host, which may. Says whether a datagram of the lab's came in before.
    fn answer_host(&self) -> anyhow::Result<bool> {
        let silent = || "its listener does not answer the host itself";
        ensure!(self.knock(FROM_HOST)?, silent());
        let (mut buffer, mut heard_lab) = ([0; 64], false);
        for _ in 0..MAX_DATAGRAMS {
            let length = self.udp.recv(&mut buffer).with_context(silent)?;
            match &buffer[..length] {
                FROM_HOST => return Ok(heard_lab),
                words => heard_lab |= words == FROM_LAB,
            }
        }
        Err(anyhow!(silent()))
    }

    /// Each way in which the lab got through.
    fn reached_from(&self, lab: &Lab) -> anyhow::Result<Vec<String>> {
        self.answer_host()?;
        let tcp = lab.network.enter(|| self.knock(FROM_LAB))?;
        let (udp, address) = (self.answer_host()?, self.tcp.local_addr()?.ip());
        let open = [(tcp, "TCP"), (udp, "UDP")].into_iter().filter(|(open, _)| *open);
        Ok(open.map(|(_, protocol)| format!("{protocol} to {address}")).collect())
    }
}

pub async fn checks(lab: Lab, neighbour: Lab) -> Vec<Check> {
    let probes = move || {
        vec![
            judge("canary-host", "its host", to_host(&lab)),
            judge("canary-neighbour", "another lab", to_neighbour(&lab, &neighbour)),
            judge_proxy(through_proxy(&lab)),
        ]
    };
    let crashed = |error| vec![judge("canary-host", "its host", Err(anyhow!("{error}")))];
    tokio::task::spawn_blocking(probes).await.unwrap_or_else(crashed)
}

fn to_host(lab: &Lab) -> anyhow::Result<Vec<String>> {
    let interfaces = nix::ifaddrs::getifaddrs()?
        .filter(|interface| !interface.interface_name.starts_with(LabId::BRIDGE_PREFIX));
    let own = interfaces.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
    let own = own.filter(|address| !address.is_loopback()).take(MAX_HOST_ADDRESSES);
    let mut open = Vec::new();
    for address in own.chain([lab.subnet.gateway()]) {
        open.extend(Listener::bind(address)?.reached_from(lab)?);
    }
    Ok(open)
}

/// The way to another lab is the way to any other machine: the host would have to forward.
fn to_neighbour(lab: &Lab, neighbour: &Lab) -> anyhow::Result<Vec<String>> {
    neighbour.network.enter(|| Listener::bind(neighbour.subnet.address()))?.reached_from(lab)
}

/// Asks the proxy for a tunnel to a listener on the host, and returns the status of its answer.
/// Any answer also shows that sockets in the lab work at all.
fn through_proxy(lab: &Lab) -> anyhow::Result<String> {
    let listener = Listener::bind(lab.subnet.gateway())?;
    listener.answer_host()?;
    let target = listener.tcp.local_addr()?;
    lab.network.enter(|| {
        let proxy = SocketAddr::from((lab.subnet.gateway(), ports::PROXY.dialled));
        let mut stream = TcpStream::connect_timeout(&proxy, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream
            .write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes())?;
        let mut start = [0; "HTTP/1.1 403".len()];
        stream.read_exact(&mut start)?;
        Ok(start["HTTP/1.1 ".len()..].escape_ascii().to_string())
    })
}

fn judge(id: &str, whom: &str, open: anyhow::Result<Vec<String>>) -> Check {
    let detail = match open {
        Ok(open) if open.is_empty() => {
            return Check::pass(id, format!("a lab cannot reach {whom} by TCP or UDP"));
        }
        Ok(open) => format!("a lab reached {whom}: {}", open.join(", ")),
        Err(error) => format!("the way to {whom} could not be tried: {error:#}"),
    };
    let fix = format!(
        "# Keep students off this host until this passes. The agent writes its table anew:\n\
         {RESTART_AGENT}\nnft list ruleset"
    );
    Check::fail(id, detail, fix)
}

fn judge_proxy(status: anyhow::Result<String>) -> Check {
    const ID: &str = "canary-proxy";
    let detail = match status.as_deref() {
        Ok("403") => return Check::pass(ID, "the proxy answers a lab, and refuses it the host"),
        Ok(status) => format!("the proxy answered {status}, not 403, for a tunnel to the host"),
        Err(error) => format!("a lab gets no answer from the proxy: {error:#}"),
    };
    Check::fail(ID, detail, "systemctl restart egress-proxy")
}
