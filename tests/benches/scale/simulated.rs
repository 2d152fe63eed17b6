//! An agent that speaks real gRPC over mTLS and has no Docker: every lab is at its target at once.

use std::{collections::HashMap, net::SocketAddr, path::Path, time::Duration};

use axum::{
    extract::Request,
    routing::{MethodRouter, post},
};
use futures::Stream;
use rootnode_certs::{Authority, Role, tls::Files};
use rootnode_proto::labhost::{
    ApplyRequest, ApplyResponse, DescribeRequest, DoctorRequest, DoctorResponse, HostInfo,
    ImageState, LabReport, LabSpec, LogsRequest, LogsResponse, Phase, PrepareRequest,
    PrepareResponse, ProbeRequest, ProbeResponse, Target, WantedLab, WatchRequest, WatchResponse,
};
use rootnode_tests::world::tomorrow;
use tokio::sync::watch;
use tonic::{
    Response, Status,
    server::Grpc,
    transport::{Certificate, Identity, Server, ServerTlsConfig},
};
use tonic_prost::ProstCodec;
use tower::service_fn;

/// As often as the real agent.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// Every report so far, in order.
type Log = watch::Sender<Vec<LabReport>>;

pub fn report(lab: WantedLab) -> LabReport {
    let phase = match lab.target() {
        Target::Running => Phase::Running,
        Target::Stopped => Phase::Stopped,
        _ => Phase::Absent,
    };
    let container_id = lab.lab_id.clone();
    LabReport {
        lab_id: lab.lab_id,
        generation: lab.generation,
        phase: phase.into(),
        container_id,
        ..Default::default()
    }
}

/// Issues its certificate and serves until the runtime ends.
pub fn start(
    pki: &Path,
    id: &str,
    address: SocketAddr,
    labs: Vec<LabReport>,
) -> anyhow::Result<()> {
    let role = Role::Host(id.parse()?);
    Authority::open(pki)?.issue(&role, &[], tomorrow())?.save(pki, &role.file_stem())?;
    let files = Files::in_dir(pki, &role);
    let [ca, certificate, key] = [files.ca, files.certificate, files.key].map(std::fs::read);
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate?, key?));
    let mut server =
        Server::builder().tls_config(tls.client_ca_root(Certificate::from_pem(ca?)))?;
    tokio::spawn(server.add_routes(routes(Log::new(labs)).into()).serve(address));
    Ok(())
}

fn routes(log: Log) -> axum::Router {
    let (applied, probed) = (log.clone(), log.clone());
    let apply = move |request: ApplyRequest| {
        applied.send_modify(|log| log.extend(request.labs.into_iter().map(report)));
        ApplyResponse::default()
    };
    let probe = move |request: ProbeRequest| ProbeResponse {
        lab: probed.borrow().iter().rfind(|lab| lab.lab_id == request.lab_id).cloned(),
    };
    let prepare = |request: PrepareRequest| PrepareResponse {
        images: vec![ImageState { present: true, ..Default::default() }; request.images.len()],
    };
    let logs = |request: LogsRequest| LogsResponse { text: request.lab_id };
    let describe =
        |_: DescribeRequest| HostInfo { spec_version: LabSpec::VERSION, ..Default::default() };
    let doctor = |_: DoctorRequest| DoctorResponse {
        checks: vec![rootnode_doctor::Check::pass("simulated", "It has nothing to check").into()],
    };
    let watch = service_fn(move |_: tonic::Request<WatchRequest>| {
        std::future::ready(Ok(Response::new(follow(log.subscribe()))))
    });
    let watch = post(async move |request: Request| {
        Grpc::new(ProstCodec::default()).server_streaming(watch, request).await
    });
    let methods = [
        ("Apply", unary(apply)),
        ("Probe", unary(probe)),
        ("Prepare", unary(prepare)),
        ("Logs", unary(logs)),
        ("Describe", unary(describe)),
        ("Doctor", unary(doctor)),
        ("Watch", watch),
    ];
    methods.into_iter().fold(axum::Router::new(), |router, (name, method)| {
        router.route(&format!("/rootnode.labhost.v1.LabHost/{name}"), method)
    })
}

fn unary<In, Out>(answer: impl Fn(In) -> Out + Clone + Send + Sync + 'static) -> MethodRouter
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
{
    post(move |request: Request| {
        let service = service_fn(move |request: tonic::Request<In>| {
            std::future::ready(Ok(Response::new(answer(request.into_inner()))))
        });
        async move { Grpc::new(ProstCodec::<Out, In>::default()).unary(service, request).await }
    })
}

fn follow(
    log: watch::Receiver<Vec<LabReport>>,
) -> impl Stream<Item = Result<WatchResponse, Status>> {
    futures::stream::unfold((log, None), async |(mut log, sent): (_, Option<usize>)| {
        if sent.is_some() {
            let _ = tokio::time::timeout(HEARTBEAT, log.changed()).await;
        }
        let news = log.borrow_and_update()[sent.unwrap_or(0)..].to_vec();
        let sent = sent.unwrap_or(0) + news.len();
        let latest: HashMap<_, _> = news.into_iter().map(|lab| (lab.lab_id.clone(), lab)).collect();
        let host = HostInfo {
            docker_answers: true,
            spec_version: LabSpec::VERSION,
            memory_mb: 1 << 20,
            milli_cpus: 64_000,
            subnets: 8192,
            start_slots: 256,
            ..Default::default()
        };
        let message = WatchResponse {
            host: Some(host),
            labs: latest.into_values().collect(),
            ..Default::default()
        };
        Some((Ok(message), (log, Some(sent))))
    })
}
