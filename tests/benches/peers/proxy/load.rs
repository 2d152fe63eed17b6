//! Both ends of the traffic, on one thread and as cheap as can be, since they share the machine
//! with the proxy under test.

use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures::future::join_all;
use nix::sys::socket::{MsgFlags, recv};
use rootnode_tests::proxy_world::{ANN, PUBLIC, hello, ip, soon};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{TcpListener, TcpStream},
};

const HOST: &str = "ghcr.io";
const CONNECT: &[u8] = b"CONNECT ghcr.io:443 HTTP/1.1\r\nHost: ghcr.io:443\r\n\r\n";
const CLIENTS: usize = 32;
/// A pull fetches about this many layers at once.
const DOWNLOADS: usize = 4;
/// About the size of a server's first flight, with its certificate.
const GREETING: [u8; 3000] = [22; 3000];
static BLOCK: [u8; 1 << 20] = [23; 1 << 20];

pub struct Load {
    hello: Vec<u8>,
}

impl Load {
    /// Starts a server that greets a ClientHello, and answers one more byte with an endless stream.
    pub async fn start() -> Self {
        // Binding each socket to the lab's address instead would cost a search for a free port.
        ip(&format!("route add local {} dev lo src {}", ANN.gateway, ANN.address));

        let hello = hello(HOST);
        let (listener, hello_len) = (TcpListener::bind((PUBLIC, 443)).await.unwrap(), hello.len());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, hello_len));
            }
        });
        Self { hello }
    }

    /// CONNECT, ClientHello, greeting. With no proxy port, straight to the server.
    async fn open(&self, proxy: Option<u16>) -> TcpStream {
        let to = proxy.map_or((PUBLIC, 443), |port| (ANN.gateway, port));
        let mut stream = TcpStream::connect(SocketAddr::from(to)).await.unwrap();
        let mut buffer = [0; 4096];
        if proxy.is_some() {
            stream.write_all(CONNECT).await.unwrap();
            let length = stream.read(&mut buffer).await.unwrap();
            let reply = &buffer[..length];
            assert!(reply.starts_with(b"HTTP/1.1 200") && reply.ends_with(b"\r\n\r\n"));
        }
        stream.write_all(&self.hello).await.unwrap();
        read_at_least(&mut stream, GREETING.len(), &mut buffer).await.unwrap();
        stream
    }

    /// How many tunnels were opened, used and closed.
    pub async fn open_tunnels(&self, proxy: Option<u16>, time: Duration) -> f64 {
        let end = Instant::now() + time;
        let client = async |_| {
            let mut opened = 0.0;
            while Instant::now() < end {
                self.open(proxy).await;
                opened += 1.0;
            }
            opened
        };
        soon("the tunnels", join_all((0..CLIENTS).map(client))).await.iter().sum()
    }

    pub async fn download_mb(&self, proxy: u16, time: Duration) -> f64 {
        let end = Instant::now() + time;
        let client = async |_| {
            let mut stream = self.open(Some(proxy)).await;
            stream.write_all(&[0]).await.unwrap();
            let (mut buffer, mut bytes) = (vec![0; BLOCK.len()], 0);
            let socket = std::os::fd::AsRawFd::as_raw_fd(&stream);
            while Instant::now() < end {
                // `MSG_TRUNC` counts the bytes without copying them.
                let discard = || Ok(recv(socket, &mut buffer, MsgFlags::MSG_TRUNC)?);
                let received = stream.async_io(Interest::READABLE, discard).await.unwrap();
                assert_ne!(received, 0);
                bytes += received;
            }
            bytes as f64 / 1e6
        };
        soon("the downloads", join_all((0..DOWNLOADS).map(client))).await.iter().sum()
    }

    pub async fn hold(&self, proxy: u16, tunnels: usize) -> Vec<TcpStream> {
        let mut held = Vec::new();
        for _ in 0..tunnels {
            held.push(soon("a tunnel", self.open(Some(proxy))).await);
        }
        held
    }
}

async fn serve(mut stream: TcpStream, hello_len: usize) -> io::Result<()> {
    let mut buffer = [0; 4096];
    read_at_least(&mut stream, hello_len, &mut buffer).await?;
    stream.write_all(&GREETING).await?;
    read_at_least(&mut stream, 1, &mut buffer).await?;
    loop {
        stream.write_all(&BLOCK).await?;
        tokio::task::yield_now().await;
    }
}

/// Offering more room than is needed tells tokio that the socket is drained, which saves a call.
async fn read_at_least(stream: &mut TcpStream, length: usize, buffer: &mut [u8]) -> io::Result<()> {
    let mut received = 0;
    while received < length {
        match stream.read(buffer).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => received += more,
        }
    }
    Ok(())
}
