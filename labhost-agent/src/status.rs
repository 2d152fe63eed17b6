//! What the host says of itself: what it offers, and whether it can start labs now.

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use rootnode_proto::labhost::{HostInfo, LabSpec};

use crate::{
    docker::Docker,
    roster::Follower,
    settings::Settings,
    slots,
    storage::{self, Disks},
};

/// For the kernel, Docker and our own processes.
const HOST_MEMORY_MB: u64 = 1024;

pub struct HostStatus {
    /// The part of [`HostInfo`] that never changes.
    pub offer: HostInfo,
    pub docker: Arc<Docker>,
    pub firewall: Arc<Follower>,
    pub disks: Arc<Disks>,
    /// Set once Docker's listing has been merged into the ledger. Until then the agent may not
    /// know all its labs, so it lists none and accepts none.
    pub recovered: OnceLock<()>,
}

impl HostStatus {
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
        spec_version: LabSpec::VERSION,
        ..HostInfo::default()
    })
}
