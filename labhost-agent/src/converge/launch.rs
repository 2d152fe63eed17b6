//! Makes a lab's network and container, puts its files in, and starts it behind its firewall.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use rootnode_api::ErrorCode;
use rootnode_proto::labhost::{Failure, LabSpec};
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use super::lab::{Lab, failure};
use crate::{
    bridge,
    docker::{self, Container, Engine, Exit},
    namespace::NetworkNamespace,
    remap::Remap,
    subnet::Subnet,
};

/// A lab starts without a proxy that is this slow. It then has no way out, which is safe.
const PROXY_WAIT: Duration = Duration::from_secs(2);
const CHUNK_BYTES: usize = 64 * 1024;

pub(super) enum Setback {
    /// Docker did not answer. The steps are repeated while the budget lasts.
    Unanswered(docker::Error),
    Final(Failure),
}

impl From<docker::Error> for Setback {
    fn from(error: docker::Error) -> Self {
        match error {
            // A conflict is an earlier, abandoned call of ours that is just landing.
            docker::Error::Unanswered { .. } | docker::Error::Refused { status: 409, .. } => {
                Self::Unanswered(error)
            }
            docker::Error::Refused { .. } => Self::Final(failure(ErrorCode::StartFailed, error)),
        }
    }
}

impl Lab<'_> {
    /// Returns the container as it is once started.
    pub(super) async fn launch(
        &self,
        spec: &LabSpec,
        subnet: Subnet,
    ) -> Result<Container, Setback> {
        let (host, id) = (self.host, self.id());
        let engine = self.engine_for(spec).await?;
        // The firewall and the proxy catch up while Docker works.
        let revision = host.roster.join(&self.record);
        let container = if self.record.was_used() {
            let container = host.docker.container(id).await?;
            if container.is_some() {
                self.make_network(subnet, host.docker.network_id(id).await?).await?;
            }
            container
        } else {
            // Docker looks for a container's network only when it starts it.
            let (network, container) = tokio::join!(
                self.make_network(subnet, None),
                self.make_container(spec, subnet, &engine)
            );
            network.and(container)?
        };
        let Some(container) = container else {
            return Err(Setback::Final(self.exited(Exit::Removed).await));
        };
        if self.record.restore {
            self.restore(&container, &engine).await?;
        }
        if let Some(remap) = engine.remap.clone().filter(|_| spec.privileged)
            && (self.record.restore || !self.record.was_used())
        {
            self.undo_remap(&container, remap).await?;
        }
        if !container.running {
            let budget = host.meter().budget_at_start(&self.record, spec, &container).await;
            *self.budget.lock().await = Some(budget);
        }

        let firewall = host.firewall.reached(revision).await;
        firewall.map_err(|cause| Setback::Final(failure(ErrorCode::FirewallUnavailable, cause)))?;
        let _ = timeout(PROXY_WAIT, host.proxy.reached(revision)).await;
        // Docker may have restarted since it made the container.
        self.engine_for(spec).await?;
        host.docker.start(&container.id).await?;
        self.see_container(&container);
        let started = host.docker.container(id).await?.unwrap_or(container);
        self.confine(&started, subnet).await;
        if spec.nested {
            let pid = started.pid;
            let unlock = move || NetworkNamespace::of(pid)?.make_sysfs_writable();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(unlock).await {
                tracing::warn!("no privileged pod will start in the lab: {error:#}");
            }
        }
        Ok(started)
    }

    /// Outside a user namespace, a nested lab's capabilities would be the host's. So for such a lab
    /// Docker is asked each time.
    async fn engine_for(&self, spec: &LabSpec) -> Result<Arc<Engine>, Setback> {
        if !spec.nested {
            return Ok(self.host.docker.engine().await?);
        }
        let engine = self.host.docker.inspect_engine().await?;
        if engine.remap.is_none() {
            let detail = "the lab is nested, and this host's Docker does not remap users";
            return Err(Setback::Final(failure(ErrorCode::UsernsUnavailable, detail)));
        }
        Ok(engine)
    }

    async fn undo_remap(&self, container: &Container, remap: Remap) -> Result<(), Setback> {
        let volumes = container.volume_dirs.clone();
        let undo = async |root| {
            let undo = move || volumes.iter().chain([&root]).try_for_each(|dir| remap.undo(dir));
            anyhow::Ok(tokio::task::spawn_blocking(undo).await??)
        };
        let undone = self.host.docker.with_root_dir(container, undo).await.flatten();
        undone.map_err(|error| match error.downcast::<docker::Error>() {
            Ok(error) => error.into(),
            Err(error) => {
                let detail = format!("giving the lab's files their owners: {error:#}");
                Setback::Final(failure(ErrorCode::StartFailed, detail))
            }
        })
    }

    async fn make_network(&self, subnet: Subnet, known: Option<String>) -> Result<(), Setback> {
        bridge::ensure(self.id(), subnet).await.map_err(|error| {
            Setback::Final(failure(ErrorCode::StartFailed, format!("the lab's bridge: {error:#}")))
        })?;
        let (docker, id) = (&self.host.docker, self.id());
        let network_id = match known {
            Some(network_id) => network_id,
            None => docker.create_network(id, subnet).await?,
        };
        self.host.labs.see(&self.record, |seen| seen.network_id = network_id);
        Ok(())
    }

    async fn make_container(
        &self,
        spec: &LabSpec,
        subnet: Subnet,
        engine: &Engine,
    ) -> Result<Option<Container>, Setback> {
        let (docker, id) = (&self.host.docker, self.id());
        let mut container = docker.container(id).await?;
        if container.is_none() {
            docker.create_container(id, spec, subnet, engine).await?;
            container = docker.container(id).await?;
        }
        if let Some(container) = container.as_ref().filter(|container| !container.running) {
            docker.put_files(&container.id, spec, subnet).await?;
        }
        Ok(container)
    }

    /// Kept work goes into a new lab before it starts, and into a warm one while it runs.
    async fn restore(&self, container: &Container, engine: &Engine) -> Result<(), Setback> {
        match (self.record.was_used(), container.running) {
            (true, false) => {
                Err(Setback::Final(self.exited(Exit::Code(container.exit_code)).await))
            }
            // The agent restarted after it had put the work in and started the lab.
            (false, true) => Ok(()),
            _ => {
                let archive = self.host.work.open(self.id()).await.map_err(|error| {
                    Setback::Final(failure(ErrorCode::StartFailed, format!("kept work: {error}")))
                })?;
                let archive = ReaderStream::with_capacity(archive, CHUNK_BYTES);
                let archive = match engine.remap.clone() {
                    Some(remap) => remap.import(archive).boxed(),
                    None => archive.boxed(),
                };
                Ok(self.host.docker.copy_in(&container.id, archive).await?)
            }
        }
    }
}
