//! Gateways on the platform's machine, each under the restricted database role, and a script's way
//! through them.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    process::Command,
    sync::Arc,
};

use rootnode_certs::{Authority, Role};
use serde_json::Value;
use tungstenite::{
    Message, WebSocket, client::IntoClientRequest, http::HeaderName, protocol::WebSocketConfig,
};

use super::{
    Network, World,
    addresses::{GATEWAY_PORT, GATEWAY_URL, SENTINEL},
    platform::POSTGRES_PORT,
    tomorrow,
};
use crate::{
    api::{Api, Reply, text},
    command::command,
    postgres,
    wait::{PATIENCE, uninterrupted, until_ok},
};

const PASSWORD: &str = "the-gateway-role-password";

pub type Socket = WebSocket<Uninterrupted>;

/// tungstenite gives up on a read that was interrupted.
#[derive(Debug)]
pub struct Uninterrupted(pub TcpStream);

impl Read for Uninterrupted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        uninterrupted(|| self.0.read(buffer))
    }
}

impl Write for Uninterrupted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl World {
    pub fn gateway_database_url(&self) -> String {
        postgres::gateway_url(PASSWORD, POSTGRES_PORT, super::DATABASE)
    }

    /// `platform-server gateway` with this world's settings, its certificate and its role.
    pub fn gateway_program(&self) -> Command {
        if !self.pki().join("gateway.crt").exists() {
            let ca = Authority::open(&self.pki()).expect("the CA");
            let issued = ca.issue(&Role::Gateway, &[], tomorrow()).expect("a certificate");
            issued.save(&self.pki(), "gateway").expect("saving it");
            self.platform.sql(&postgres::gateway_role(PASSWORD));
        }
        let mut gateway = command("/run/bin/platform-server", ["gateway"]);
        gateway
            .env("ROOTNODE_GATEWAY_URL", GATEWAY_URL)
            .env("ROOTNODE_GATEWAY_DATABASE_URL", self.gateway_database_url())
            .env("ROOTNODE_PKI_DIR", self.pki())
            .env("SENTINEL", SENTINEL);
        gateway
    }

    /// Starts or restarts the gateway that links lead to.
    pub fn start_gateway(&self, flags: &[&str]) -> Visitor {
        self.start_gateway_on(GATEWAY_PORT, flags)
    }

    pub fn start_gateway_on(&self, port: u16, flags: &[&str]) -> Visitor {
        let (machine, name) = (&self.platform.machine, format!("gateway-{port}"));
        let listen = format!("--listen=127.0.0.1:{port}");
        machine.start(&name, self.gateway_program().arg(listen).args(flags));
        let visitor = Visitor::new(machine.network.clone(), "127.0.0.1", port);
        until_ok("the gateway", || visitor.try_connect());
        visitor
    }

    /// The most memory that the first gateway and the first agent have held, in MiB.
    pub fn peak_memory(&self) -> [u64; 2] {
        let gateway = self.platform.machine.peak_memory(&format!("gateway-{GATEWAY_PORT}"));
        [gateway, self.host().machine.peak_memory("agent")]
    }
}

pub fn lab_hostname(environment: &Value) -> String {
    GATEWAY_URL.replace("http://", &format!("{}.", text(&environment["environment_id"])))
}

/// A client of one gateway that sends the headers it is given, and follows no redirect.
#[derive(Clone)]
pub struct Visitor {
    network: Arc<Network>,
    address: String,
    pub headers: Vec<(String, String)>,
}

impl Visitor {
    pub fn new(network: Arc<Network>, ip: &str, port: u16) -> Self {
        Self { network, address: format!("{ip}:{port}"), headers: Vec::new() }
    }

    /// With this header in place of any of that name.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut visitor = self.clone();
        visitor.headers.retain(|(old, _)| old != name);
        visitor.headers.push((name.into(), value.into()));
        visitor
    }

    /// On an environment's hostname.
    pub fn at(&self, environment: &Value) -> Self {
        self.with("Host", &lab_hostname(environment))
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        let bare = Api::new(&format!("http://{}", self.address), "", Some(self.network.clone()));
        let bare = bare.with("X-Provisioner-Key", "");
        self.headers
            .iter()
            .fold(bare, |api, (name, value)| api.with(name, value))
            .send(method, path, body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    /// Asks this gateway for a whole URL.
    #[track_caller]
    pub fn open(&self, url: &str) -> Reply {
        let (host, path) = url.trim_start_matches("http://").split_once('/').expect("a path");
        self.with("Host", host).get(&format!("/{path}"))
    }

    /// Goes through the environment's link, and is then on its hostname with its cookie.
    #[track_caller]
    pub fn enter(&self, environment: &Value) -> Self {
        let entered = self.open(self.open(text(&environment["url"])).header("location"));
        let cookie = entered.header("set-cookie").split(';').next().unwrap_or_default();
        self.at(environment).with("Cookie", cookie)
    }

    fn try_connect(&self) -> io::Result<TcpStream> {
        let stream = self.network.enter(|| TcpStream::connect(&self.address))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// Sends a request's head, and leaves the rest to the caller.
    pub fn begin(&self, method: &str, target: &str) -> TcpStream {
        let lines: String =
            self.headers.iter().map(|(n, value)| format!("{n}: {value}\r\n")).collect();
        let mut stream = self.try_connect().expect("the gateway listens");
        let head = format!("{method} {target} HTTP/1.1\r\n{lines}\r\n");
        stream.write_all(head.as_bytes()).expect("sending");
        stream
    }

    /// The socket, or the status that it was refused with.
    pub fn websocket(&self, path: &str) -> Result<Socket, u16> {
        let mut request =
            format!("ws://{}{path}", self.address).into_client_request().expect("a URL");
        for (name, value) in &self.headers {
            let name: HeaderName = name.parse().expect("a name");
            request.headers_mut().insert(name, value.parse().expect("a value"));
        }
        let stream = self.try_connect().expect("the gateway listens");
        let config = WebSocketConfig::default().read_buffer_size(4096);
        match tungstenite::client::client_with_config(request, Uninterrupted(stream), Some(config))
        {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(refusal))) => {
                Err(refusal.status().as_u16())
            }
            Err(error) => panic!("no answer to a WebSocket handshake: {error}"),
        }
    }
}

/// Types a line, and reads until the output holds `expected`.
#[track_caller]
pub fn converse(socket: &mut Socket, line: &str, expected: &str) {
    socket.send(format!("{line}\n").into()).expect("the socket is open");
    let mut output = String::new();
    while !output.contains(expected) {
        match socket.read() {
            Ok(Message::Text(text)) => output.push_str(&text),
            Ok(_) => {}
            Err(error) => panic!("{error}, with no {expected:?} in {output:?}"),
        }
    }
}
