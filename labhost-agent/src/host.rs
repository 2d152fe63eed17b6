//! The parts of a running agent, and the order they start in.

use std::{
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    sync::{Arc, OnceLock},
};

use anyhow::Context;
use rootnode_proto::labhost::HostInfo;

use crate::{
    bandwidth::Bandwidth,
    converge,
    docker::Docker,
    egress, firewall,
    labs::Labs,
    oom::{self, OomWatch},
    outbox::Outbox,
    roster::{Follower, Roster},
    settings::Settings,
    slots::{self, StartSlots},
    storage::{self, Disks},
    sweep,
    work::Staging,
};

/// For the kernel, Docker and our own processes.
const HOST_MEMORY_MB: u64 = 1024;

pub struct Host {
    pub settings: Settings,
    pub labs: Labs,
    pub docker: Docker,
    pub disks: Disks,
    pub bandwidth: Bandwidth,
    pub oom: OomWatch,
    pub roster: Roster,
    pub firewall: Follower,
    pub proxy: Follower,
    pub outbox: Outbox,
    pub work: Staging,
    pub pulls: crate::images::Pulls,
    pub start_slots: StartSlots,
    /// Set once Docker's listing has been merged into the ledger. Until then the agent may not
    /// know all its labs, so it lists none and accepts none.
    pub recovered: OnceLock<()>,
    /// The part of [`HostInfo`] that never changes.
    offer: HostInfo,
    _only_agent: UnixListener,
}

impl Host {
    pub async fn start(settings: Settings) -> anyhow::Result<Arc<Self>> {
        // Abstract sockets belong to a network namespace, as the one firewall table does.
        let only_agent = UnixListener::bind_addr(&SocketAddr::from_abstract_name("labhost-agent")?)
            .context("another labhost-agent already runs on this host")?;
        settings.subnet_pool.check_unused().context("choose another --subnet-pool")?;
        let host = Arc::new(Self {
            labs: Labs::open(&settings.state_dir, settings.subnet_pool)?,
            docker: Docker::new(&settings),
            disks: Disks::new(&settings),
            bandwidth: Bandwidth::set_up(settings.uplink_mbit).await,
            oom: OomWatch::default(),
            roster: Roster::default(),
            firewall: Follower::default(),
            proxy: Follower::default(),
            outbox: Outbox::default(),
            work: Staging::new(&settings.state_dir),
            pulls: Default::default(),
            offer: offer(&settings)?,
            start_slots: StartSlots::new(slots::Limits::new(settings.max_starting)),
            recovered: OnceLock::new(),
            _only_agent: only_agent,
            settings,
        });
        for record in host.labs.live() {
            host.roster.join(&record);
        }
        let known = host.labs.live();
        // Before the first firewall is written, so that labs which only Docker remembers keep
        // their chains.
        sweep::once(&host).await;
        for record in known {
            converge::spawn(&host, record.lab_id);
        }
        crate::doctor::canary::remove_leftovers(&host).await;
        tokio::spawn(firewall::run(host.clone()));
        tokio::spawn(egress::run(host.clone()));
        tokio::spawn(sweep::run(host.clone()));
        tokio::spawn(oom::report_kills(host.clone()));
        let sampler = host.clone();
        tokio::spawn(async move { sampler.disks.sample(&sampler.docker).await });
        Ok(host)
    }

    pub fn info(&self) -> HostInfo {
        let problem = (self.docker.problem())
            .or_else(|| self.firewall.problem().map(|cause| format!("no firewall: {cause}")))
            .or_else(|| self.disks.problem());
        HostInfo {
            problem: problem.unwrap_or_default(),
            docker_answers: self.docker.problem().is_none(),
            free_disk_mb: self.disks.free_gb().saturating_mul(1024),
            remaps_users: self.docker.last_engine().is_some_and(|engine| engine.remap.is_some()),
            ..self.offer.clone()
        }
    }
}

pub fn offer(settings: &Settings) -> anyhow::Result<HostInfo> {
    let memory = storage::memory_figure("MemTotal:").context("reading /proc/meminfo")?;
    let slots = slots::Limits::new(settings.max_starting);
    Ok(HostInfo {
        host_id: settings.host_id.to_string(),
        installation: settings.installation.clone(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        memory_mb: (memory >> 20).saturating_sub(HOST_MEMORY_MB).try_into()?,
        milli_cpus: (std::thread::available_parallelism()?.get() * 1000).try_into()?,
        subnets: settings.subnet_pool.size(),
        start_slots: slots.labs.try_into()?,
        cluster_start_slots: slots.clusters.try_into()?,
        ..HostInfo::default()
    })
}
