//! One server for every address of the world. It echoes what starts like TLS, and answers HTTP with
//! the request's own body.

use std::{convert::Infallible, io, net::IpAddr, sync::Arc};

use hyper::{
    Request, Response, body::Incoming, http::request::Parts, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

const PORTS: [u16; 4] = [22, 80, 443, 5000];
const TLS_HANDSHAKE: u8 = 22;

#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<Log>>);

#[derive(Clone, Default)]
pub struct Log {
    /// The address that each connection was made to.
    pub dialled: Vec<IpAddr>,
    /// How many connections carried at least a byte, and how many have ended.
    pub heard: usize,
    pub ended: usize,
    pub requests: Vec<Parts>,
}

impl Origin {
    pub async fn start() -> Self {
        let origin = Self::default();
        for port in PORTS {
            let listener = TcpListener::bind(("0.0.0.0", port)).await.unwrap();
            let origin = origin.clone();
            tokio::spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    origin.0.lock().dialled.push(stream.local_addr().unwrap().ip());
                    let origin = origin.clone();
                    tokio::spawn(async move {
                        let _ = origin.serve(stream).await;
                        origin.0.lock().ended += 1;
                    });
                }
            });
        }
        origin
    }

    pub fn log(&self) -> Log {
        self.0.lock().clone()
    }

    async fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut first = [0];
        if stream.peek(&mut first).await? == 0 {
            return Ok(());
        }
        self.0.lock().heard += 1;
        if first == [TLS_HANDSHAKE] {
            let (from, mut to) = stream.split();
            let mut from = tokio::io::BufReader::with_capacity(256 * 1024, from);
            return tokio::io::copy_buf(&mut from, &mut to).await.map(drop);
        }
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.respond(request)) });
        let serving = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        serving.await.map_err(io::Error::other)
    }

    fn respond(&self, request: Request<Incoming>) -> Response<Incoming> {
        let (head, body) = request.into_parts();
        let connection = if head.uri.path() == "/close" { "close" } else { "x-hop" };
        self.0.lock().requests.push(head);
        let response = Response::builder().header("connection", connection).header("x-hop", "1");
        response.header("x-end", "1").body(body).unwrap()
    }
}
