//! Calls a real agent as the platform does, on a connection that is already open.

use std::{fs, net::Ipv4Addr, time::Instant};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rootnode_certs::{Authority, Role, tls::Files};
use rootnode_proto::{
    LabId,
    egress::{EgressLab, SetLabsRequest, egress_control_client::EgressControlClient},
    labhost::{
        certificate_client::CertificateClient, lab_host_client::LabHostClient,
        tunnel_client::TunnelClient, *,
    },
};
use rootnode_tests::{image, wait::until, world::World};
use tokio::runtime::Runtime;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::table::{FIXED, Table};

const WITH_LABS: &str = "with the labs";
/// As the server sends them.
const CHUNK_BYTES: usize = 256 * 1024;

/// The name of every RPC that an agent serves.
pub fn all() -> Vec<String> {
    let contracts = [
        include_str!("../../../../proto/labhost.proto"),
        include_str!("../../../../proto/certificate.proto"),
        include_str!("../../../../proto/tunnel.proto"),
    ];
    let name = |line: &str| Some(line.trim().strip_prefix("rpc ")?.split_once('(')?.0.to_owned());
    contracts.into_iter().flat_map(str::lines).filter_map(name).collect()
}

async fn timed<T>(
    (table, side): (&mut Table, usize),
    work: &str,
    job: &'static str,
    call: impl Future<Output = tonic::Result<T>>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    let answer = call.await.with_context(|| work.to_owned())?;
    table.add(side, work, job, began);
    Ok(answer)
}

pub struct Controller<'a> {
    world: &'a World,
    role: Role,
    spec: LabSpec,
    agent: Channel,
    proxy: Channel,
    runtime: Runtime,
}

impl<'a> Controller<'a> {
    pub fn of(world: &'a World) -> anyhow::Result<Self> {
        let (host, files) = (world.host(), Files::in_dir(&world.pki(), &Role::Controller));
        let role = Role::Host(host.id.parse()?);
        let tls = ClientTlsConfig::new()
            .domain_name(role.name())
            .ca_certificate(Certificate::from_pem(fs::read(files.ca)?))
            .identity(Identity::from_pem(fs::read(files.certificate)?, fs::read(files.key)?));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _entered = runtime.enter();
        let agent =
            Endpoint::try_from(format!("https://{}:7443", host.address))?.tls_config(tls)?;
        let proxy = format!("unix://{}", host.file("proxy/control.sock").display());
        let (agent, proxy) = (agent.connect_lazy(), Endpoint::try_from(proxy)?.connect_lazy());
        let spec = world.platform.sql("SELECT spec FROM labs WHERE template = 'lab' LIMIT 1");
        Ok(Self { world, role, spec: serde_json::from_str(&spec)?, agent, proxy, runtime })
    }

    /// The runtime runs only here, so whatever it dials is on the platform's network.
    fn on_the_platform<T: Send>(
        &self,
        calls: impl AsyncFnOnce(LabHostClient<Channel>) -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        let (runtime, agent) = (&self.runtime, LabHostClient::new(self.agent.clone()));
        self.world.platform.machine.network.enter(|| runtime.block_on(calls(agent)))
    }

    fn labs(&self) -> anyhow::Result<Vec<LabReport>> {
        self.on_the_platform(async |mut agent| {
            Ok(agent.list_labs(ListLabsRequest {}).await?.into_inner().labs)
        })
    }

    pub fn quick_calls(&self, table: &mut Table, side: usize, lab: &str) -> anyhow::Result<()> {
        let (mut tunnels, mut proxy) =
            (TunnelClient::new(self.agent.clone()), EgressControlClient::new(self.proxy.clone()));
        let roster = self.proxy_roster()?;
        self.on_the_platform(async |mut agent| {
            timed((table, side), "Describe", FIXED, agent.describe(DescribeRequest {})).await?;
            timed((table, side), "ListLabs", WITH_LABS, agent.list_labs(ListLabsRequest {}))
                .await?;
            let listing =
                async { agent.watch(WatchRequest {}).await?.into_inner().message().await };
            timed((table, side), "Watch, to its listing", WITH_LABS, listing).await?;
            let images = vec![image::NAME.into()];
            timed((table, side), "Prepare", FIXED, agent.prepare(PrepareRequest { images }))
                .await?;
            let probe = ProbeRequest { lab_id: lab.into() };
            timed((table, side), "Probe", FIXED, agent.probe(probe)).await?;
            let logs = LogsRequest { lab_id: lab.into(), tail_lines: 0 };
            timed((table, side), "Logs", FIXED, agent.logs(logs)).await?;

            let data = "GET / HTTP/1.1\r\nHost: lab\r\n\r\n".into();
            let request =
                stream::iter([TunnelRequest { lab_id: lab.into(), data }]).chain(stream::pending());
            let page = async { tunnels.open(request).await?.into_inner().message().await };
            let page = timed((table, side), "Open, to a page's first bytes", FIXED, page).await?;
            ensure!(page.is_some_and(|page| page.data.starts_with(b"HTTP/1.1 200")), "no page");
            timed((table, side), "SetLabs, of the proxy", WITH_LABS, proxy.set_labs(roster))
                .await
                .map(drop)
        })
    }

    /// What the agent has told the proxy already.
    fn proxy_roster(&self) -> anyhow::Result<SetLabsRequest> {
        let member = |lab: LabReport| {
            let gateway = Ipv4Addr::from_bits(lab.address.parse::<Ipv4Addr>()?.to_bits() - 1);
            let LabReport { lab_id, address, .. } = lab;
            anyhow::Ok(EgressLab {
                lab_id,
                address,
                gateway: gateway.to_string(),
                allow: Vec::new(),
            })
        };
        let labs = self.labs()?.into_iter().map(member).collect::<anyhow::Result<_>>()?;
        Ok(SetLabsRequest { labs, pool: format!("{}.0.0/16", self.world.host().pool) })
    }

    pub fn slow_calls(&self, table: &mut Table, side: usize) -> anyhow::Result<()> {
        let id = LabId::random().to_string();
        for (generation, target, phase) in
            [(1, Target::Running, Some(Phase::Running)), (2, Target::Absent, None)]
        {
            let (lab_id, target, spec) = (id.clone(), target.into(), Some(self.spec.clone()));
            let labs = vec![WantedLab { lab_id, generation, target, spec, ..Default::default() }];
            self.on_the_platform(async |mut agent| {
                timed((table, side), "Apply, of one lab", FIXED, agent.apply(ApplyRequest { labs }))
                    .await
            })?;
            let now = || {
                self.labs()
                    .ok()
                    .map(|labs| labs.iter().find(|lab| lab.lab_id == id).map(LabReport::phase))
            };
            until("the applied lab", now, |now| *now == Some(phase));
        }

        let (pki, role) = (self.world.pki(), &self.role);
        let (authority, held) = (Authority::open(&pki)?, Files::in_dir(&pki, role).leaf()?);
        let mut renewals = CertificateClient::new(self.agent.clone());
        self.on_the_platform(async |mut agent| {
            let needs = DoctorRequest { images: vec![image::NAME.into()], ..Default::default() };
            timed((table, side), "Doctor", WITH_LABS, agent.doctor(needs)).await?;
            let begun =
                timed((table, side), "Begin", FIXED, renewals.begin(BeginRequest {})).await?;
            let certificate = authority.renew(&held, role, &begun.get_ref().signing_request)?;
            timed((table, side), "Install", FIXED, renewals.install(InstallRequest { certificate }))
                .await
                .map(drop)
        })
    }

    pub fn canary(&self, table: &mut Table, side: usize) -> anyhow::Result<()> {
        let request = CanaryRequest { spec: Some(self.spec.clone()), command: Vec::new() };
        let answers: Vec<DoctorResponse> = self.on_the_platform(async |mut agent| {
            let answers = async { agent.canary(request).await?.into_inner().try_collect().await };
            timed((table, side), "Canary", FIXED, answers).await
        })?;
        let checks: Vec<_> = answers.into_iter().flat_map(|answer| answer.checks).collect();
        let passed = checks.iter().all(|check| check.status() != CheckStatus::Fail);
        ensure!(passed && !checks.is_empty(), "the canary failed: {checks:?}");
        Ok(())
    }

    /// Saves a stopped lab's work, and stages the same bytes for a lab that never comes.
    pub fn carry_work(
        &self,
        table: &mut Table,
        side: usize,
        lab: &str,
        job: &'static str,
    ) -> anyhow::Result<()> {
        let report = self.labs()?.into_iter().find(|report| report.lab_id == lab);
        let generation = report.context("the lab is not on its host")?.generation;
        self.on_the_platform(async |mut agent| {
            let save = async {
                let chunks = agent.save(SaveRequest { lab_id: lab.into(), generation }).await?;
                chunks.into_inner().map_ok(|chunk| chunk.data).try_concat().await
            };
            let archive = timed((table, side), "Save", job, save).await?;
            let (lab_id, total_bytes) = (LabId::random().to_string(), archive.len() as u64);
            let piece = |data: &[u8]| StageRequest {
                lab_id: lab_id.clone(),
                total_bytes,
                data: data.into(),
            };
            let pieces: Vec<_> = archive.chunks(CHUNK_BYTES).map(piece).collect();
            timed((table, side), "Stage", job, agent.stage(stream::iter(pieces))).await.map(drop)
        })
    }
}
