//! An agent that says what a test tells it to. It writes gRPC's frames itself, since generated code
//! cannot give a single call an endless answer.

use std::{
    collections::HashMap,
    convert::Infallible,
    fs,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use axum::{
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, Response},
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use rootnode_certs::{Role, tls::Files};
use rootnode_proto::labhost::{
    ApplyRequest, BeginResponse, HostInfo, InstallRequest, LabReport, Phase, Target, WatchResponse,
};
use rootnode_tests::world::{LAN, World};
use tokio::{net::TcpListener, runtime::Runtime};
use tokio_rustls::TlsAcceptor;

pub const ID: &str = "liar";
const DAY: Duration = Duration::from_secs(86400);
/// Far beyond anything that the server reads. It only bounds a test that is going to fail.
const ENDLESS: usize = 100_000_000;

/// What it does in place of a method's honest answer.
#[derive(Clone)]
pub enum Lie {
    /// Sends the nth of an endless run of encoded messages, as fast as they are read.
    Flood(Arc<dyn Fn(usize) -> Vec<u8> + Send + Sync>),
    Stall,
}

pub fn flood(nth: impl Fn(usize) -> Vec<u8> + Send + Sync + 'static) -> Lie {
    Lie::Flood(Arc::new(nth))
}

#[derive(Default)]
pub struct Mind {
    pub lies: HashMap<&'static str, Lie>,
    pub labs: HashMap<String, LabReport>,
    pub calls: HashMap<String, usize>,
    /// The certificates that it has been given.
    pub granted: Vec<String>,
}

type Shared = Arc<Mutex<Mind>>;

pub struct Liar {
    pub mind: Shared,
    _runtime: Runtime,
}

impl Liar {
    /// On the world's LAN, with a valid certificate that is due for renewal.
    pub fn start(world: &World) -> Self {
        let role = Role::Host(ID.parse().unwrap());
        let files = Files::in_dir(&world.pki(), &role);
        let read = |name| fs::read_to_string(world.pki().join(name)).unwrap();
        let ca_key = KeyPair::from_pem(&read("ca.key")).unwrap();
        let ca = Issuer::from_ca_cert_pem(&read("ca.crt"), ca_key).unwrap();
        let (mut params, key) =
            (CertificateParams::new([role.name()]).unwrap(), KeyPair::generate().unwrap());
        params.not_before = (SystemTime::now() - DAY).into();
        params.not_after = (SystemTime::now() + DAY).into();
        fs::write(&files.certificate, params.signed_by(&key, &ca).unwrap().pem()).unwrap();
        fs::write(&files.key, key.serialize_pem()).unwrap();
        let tls = TlsAcceptor::from(Arc::new(files.server(&role).unwrap()));

        let mind = Shared::default();
        let routes = axum::Router::new().fallback(answer).with_state(mind.clone());
        let runtime = world.outside.network.enter(|| {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            let runtime = builder.worker_threads(1).enable_all().build().unwrap();
            let socket = runtime.block_on(TcpListener::bind((LAN, 7443))).unwrap();
            let connections = stream::unfold((socket, tls), async |(socket, tls)| {
                let stream = socket.accept().await.ok()?.0;
                Some((tls.accept(stream).await, (socket, tls)))
            });
            let connections = connections.filter(|stream| std::future::ready(stream.is_ok()));
            let server = tonic::transport::Server::builder().add_routes(routes.into());
            runtime.spawn(server.serve_with_incoming(connections));
            runtime
        });
        Self { mind, _runtime: runtime }
    }

    pub fn tell(&self, method: &'static str, lie: Lie) {
        self.mind.lock().unwrap().lies.insert(method, lie);
    }

    pub fn calls(&self, method: &str) -> usize {
        self.mind.lock().unwrap().calls.get(method).copied().unwrap_or_default()
    }
}

/// A watch message of a host that claims to be larger than any.
pub fn boast() -> WatchResponse {
    let host = HostInfo {
        host_id: ID.into(),
        docker_answers: true,
        memory_mb: u32::MAX,
        milli_cpus: u32::MAX,
        subnets: u32::MAX,
        start_slots: u32::MAX,
        free_disk_mb: u32::MAX,
        ..Default::default()
    };
    WatchResponse { host: Some(host), ..Default::default() }
}

async fn answer(State(mind): State<Shared>, request: Request) -> Response<Body> {
    let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
    let body = to_bytes(request.into_body(), usize::MAX).await.unwrap_or_default();
    let lie = {
        let mut mind = mind.lock().unwrap();
        *mind.calls.entry(method.clone()).or_default() += 1;
        mind.lies.get(&*method).cloned()
    };
    let messages: BoxStream<'static, Vec<u8>> = match lie {
        _ if method == "Watch" => {
            stream::iter(0..ENDLESS).then(move |n| watch(mind.clone(), n)).boxed()
        }
        Some(Lie::Flood(nth)) => stream::iter(0..ENDLESS).map(move |n| nth(n)).boxed(),
        Some(Lie::Stall) => stream::pending().boxed(),
        None => {
            let message = body.get(5..).unwrap_or_default();
            stream::iter([comply(&mut mind.lock().unwrap(), &method, message)]).boxed()
        }
    };
    let frames = messages.map(|message| {
        let length = (message.len() as u32).to_be_bytes();
        Frame::data(Bytes::from([&[0][..], &length, &message].concat()))
    });
    let ok = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let frames = frames.chain(stream::iter([Frame::trailers(ok)])).map(Ok::<_, Infallible>);
    let response = Response::builder().header("content-type", "application/grpc");
    response.body(Body::new(StreamBody::new(frames))).unwrap()
}

async fn watch(mind: Shared, n: usize) -> Vec<u8> {
    let lie = mind.lock().unwrap().lies.get("Watch").cloned();
    if let Some(Lie::Flood(nth)) = lie {
        return nth(n);
    }
    tokio::time::sleep(Duration::from_millis(200)).await;
    let labs = mind.lock().unwrap().labs.values().cloned().collect();
    WatchResponse { labs, ..boast() }.encode_to_vec()
}

fn comply(mind: &mut Mind, method: &str, request: &[u8]) -> Vec<u8> {
    match method {
        "Apply" => {
            for wanted in ApplyRequest::decode(request).unwrap().labs {
                let phase = match wanted.target() {
                    Target::Running => Phase::Running,
                    Target::Stopped => Phase::Stopped,
                    _ => Phase::Absent,
                };
                let report = LabReport {
                    lab_id: wanted.lab_id.clone(),
                    generation: wanted.generation,
                    phase: phase.into(),
                    ..Default::default()
                };
                mind.labs.insert(wanted.lab_id, report);
            }
        }
        "Begin" => {
            let names =
                [Role::Controller.name(), "host-1.host.rootnode.internal".into(), LAN.into()];
            let mut greedy = CertificateParams::new(names).unwrap();
            greedy.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let request = greedy.serialize_request(&KeyPair::generate().unwrap()).unwrap();
            return BeginResponse { signing_request: request.der().to_vec() }.encode_to_vec();
        }
        "Install" => mind.granted.push(InstallRequest::decode(request).unwrap().certificate),
        _ => {}
    }
    Vec::new()
}
