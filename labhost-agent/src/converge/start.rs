//! A generation's one attempt to start a lab: subnet, image, firewall, network, container, ready.

use std::time::Duration;

use anyhow::Context;
use rootnode_proto::{
    code,
    labhost::{Failure, LabSpec},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Lab, Next, failure};
use crate::{
    bridge,
    docker::{self, Container, Exit},
    health::{self, Level},
    storage,
    subnet::Subnet,
};

/// How long to leave Docker alone after it failed to answer.
const DOCKER_RETRY: Duration = Duration::from_millis(250);
/// A lab starts without a proxy that is this slow. It then has no way out, which is safe.
const PROXY_WAIT: Duration = Duration::from_secs(2);
/// Readiness is polled after a tenth of the time waited so far, within these bounds: a quick lab
/// is seen at once, and a slow one is not hammered.
const FASTEST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(500);
/// A `ready_command` costs a process start, so it is repeated no faster than this.
const COMMAND_PAUSE: Duration = Duration::from_millis(250);

enum Setback {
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
            docker::Error::Refused { .. } => Self::Final(failure(code::START_FAILED, error)),
        }
    }
}

impl Lab<'_> {
    pub(super) async fn start(&self) -> anyhow::Result<Next> {
        let spec = self.record.spec.as_deref().context("the lab has no spec")?;
        let Some(subnet) = self.record.subnet else { return self.find_subnet().await };
        let admit = async {
            let image = self.fetch_image(spec).await;
            // A warm lab has booted already, and does not queue behind those that have not.
            let slots = u32::from(!(self.record.restore && self.record.was_used()));
            (image, self.host.start_slots.acquire_many(slots).await)
        };
        let _slot = match self.unless_superseded(admit).await {
            None => return Ok(Next::Again),
            Some((Err(failure), _)) => return Ok(Next::Fail(failure)),
            Some((Ok(()), slot)) => slot?,
        };

        let mut waiting_for = "Docker".to_owned();
        let deadline = Instant::now() + spec.startup_budget();
        match timeout_at(deadline, self.boot(spec, subnet, &mut waiting_for)).await {
            Ok(Ok(Some(degraded))) => {
                let labs = &self.host.labs;
                labs.amend(&self.record, |lab| lab.ready_generation = lab.generation).await?;
                labs.see(&self.record, |seen| (seen.settled, seen.degraded) = (true, degraded));
                self.host.work.forget(self.id()).await;
                tracing::info!(address = %subnet.address(), "the lab is ready");
                Ok(Next::Again)
            }
            Ok(Ok(None)) => Ok(Next::Again),
            Ok(Err(failure)) => Ok(Next::Fail(failure)),
            Err(_) => {
                let budget = humantime::format_duration(spec.startup_budget());
                let detail = format!("the lab was not ready within {budget}: {waiting_for}");
                Ok(Next::Fail(self.with_log(failure(code::STARTUP_BUDGET_EXCEEDED, detail)).await))
            }
        }
    }

    async fn find_subnet(&self) -> anyhow::Result<Next> {
        let labs = &self.host.labs;
        if self.record.was_used() {
            return Ok(Next::Fail(self.exited(Exit::Removed).await));
        }
        if labs.assign_subnet(&self.record).await? {
            return Ok(Next::Again);
        }
        let pool = self.host.settings.subnet_pool.0;
        let detail = format!("every subnet of {pool} is in use: widen the agent's --subnet-pool");
        Ok(Next::Fail(failure(code::NO_SUBNET, detail)))
    }

    /// A pull has its own deadline, outside the budget.
    async fn fetch_image(&self, spec: &LabSpec) -> Result<(), Failure> {
        let docker = &self.host.docker;
        if self.record.was_used() {
            return Ok(());
        }
        let ask = async {
            loop {
                match docker.has_image(&spec.image).await {
                    Err(docker::Error::Unanswered { .. }) => sleep(DOCKER_RETRY).await,
                    answer => break answer,
                }
            }
        };
        let outcome = match timeout(spec.startup_budget(), ask).await {
            Ok(Ok(true)) => Ok(()),
            Ok(Ok(false)) => docker.pull(&spec.image).await,
            Ok(Err(error)) => Err(error),
            Err(_) => return Err(failure(code::STARTUP_BUDGET_EXCEEDED, "Docker gave no answer")),
        };
        outcome.map_err(|error| {
            let detail = format!("{} is not on this host. {error}", spec.image);
            failure(code::IMAGE_UNAVAILABLE, detail)
        })
    }

    /// Once ready, why the lab is degraded. `None` when a newer generation came first.
    async fn boot(
        &self,
        spec: &LabSpec,
        subnet: Subnet,
        waiting_for: &mut String,
    ) -> Result<Option<String>, Failure> {
        let container = loop {
            match self.launch(spec, subnet).await {
                Ok(container) => break container,
                Err(Setback::Final(failure)) => return Err(failure),
                Err(Setback::Unanswered(error)) => *waiting_for = error.to_string(),
            }
            if self.unless_superseded(sleep(DOCKER_RETRY)).await.is_none() {
                return Ok(None);
            }
        };
        let full = storage::exceeded(self.host, &self.record, spec, &container);
        tokio::select! {
            () = self.superseded() => Ok(None),
            exit = self.host.docker.exit(self.id()) => Err(self.exited(exit).await),
            detail = full => Err(failure(code::STORAGE_LIMIT_EXCEEDED, detail)),
            degraded = self.ready(spec, subnet, &container, waiting_for) => Ok(Some(degraded)),
        }
    }

    async fn launch(&self, spec: &LabSpec, subnet: Subnet) -> Result<Container, Setback> {
        let (host, id) = (self.host, self.id());
        // The firewall and the proxy catch up while Docker works.
        let revision = host.roster.join(&self.record);
        let container = if self.record.was_used() {
            let container = host.docker.container(id).await?;
            if container.is_some() {
                self.make_network(subnet).await?;
            }
            container
        } else {
            // Docker looks for a container's network only when it starts it.
            let (network, container) =
                tokio::join!(self.make_network(subnet), self.make_container(spec, subnet));
            network.and(container)?
        };
        let Some(container) = container else {
            return Err(Setback::Final(self.exited(Exit::Removed).await));
        };
        if self.record.restore {
            self.restore(&container).await?;
        }

        let firewall = host.firewall.reached(revision).await;
        firewall.map_err(|cause| Setback::Final(failure(code::FIREWALL_UNAVAILABLE, cause)))?;
        let _ = timeout(PROXY_WAIT, host.proxy.reached(revision)).await;
        host.docker.start(&container.id).await?;
        self.see_container(&container);
        Ok(container)
    }

    async fn make_network(&self, subnet: Subnet) -> Result<(), Setback> {
        bridge::ensure(self.id(), subnet).await.map_err(|error| {
            Setback::Final(failure(code::START_FAILED, format!("the lab's bridge: {error:#}")))
        })?;
        let (docker, id) = (&self.host.docker, self.id());
        let known = if self.record.was_used() { docker.network_id(id).await? } else { None };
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
    ) -> Result<Option<Container>, Setback> {
        let (docker, id) = (&self.host.docker, self.id());
        let mut container = docker.container(id).await?;
        if container.is_none() {
            let quota = self.host.disk.offers_quota(docker).await?;
            docker.create_container(id, spec, subnet, quota).await?;
            container = docker.container(id).await?;
        }
        if let Some(container) = container.as_ref().filter(|container| !container.running) {
            docker.put_files(&container.id, spec, subnet).await?;
        }
        Ok(container)
    }

    /// Kept work goes into a new lab before it starts, and into a warm one while it runs.
    async fn restore(&self, container: &Container) -> Result<(), Setback> {
        match (self.record.was_used(), container.running) {
            (true, false) => {
                Err(Setback::Final(self.exited(Exit::Code(container.exit_code)).await))
            }
            // The agent restarted after it had put the work in and started the lab.
            (false, true) => Ok(()),
            _ => {
                let archive = self.host.work.open(self.id()).await.map_err(|error| {
                    Setback::Final(failure(code::START_FAILED, format!("kept work: {error}")))
                })?;
                Ok(self.host.docker.copy_in(&container.id, archive).await?)
            }
        }
    }

    /// Only a first start must be fully healthy. A student who broke their cluster and was then
    /// suspended still gets their lab back, degraded.
    async fn ready(
        &self,
        spec: &LabSpec,
        subnet: Subnet,
        container: &Container,
        waiting_for: &mut String,
    ) -> String {
        let began = Instant::now();
        let first = !self.record.was_used();
        loop {
            let health = health::probe(subnet.address(), spec).await;
            if health.level < if first { Level::Healthy } else { Level::Answering } {
                *waiting_for = health.reason;
                sleep((began.elapsed() / 10).clamp(FASTEST_POLL, SLOWEST_POLL)).await;
                continue;
            }
            if !first || spec.ready_command.is_empty() {
                return health.reason;
            }
            if !waiting_for.starts_with("ready_command") {
                *waiting_for = "ready_command has not finished".into();
            }
            let docker = &self.host.docker;
            *waiting_for = match docker
                .exec(&container.id, &spec.ready_command, spec.startup_budget())
                .await
            {
                Ok((0, _)) => return health.reason,
                Ok((status, output)) => {
                    format!("ready_command exited with {status}: {}", output.trim())
                }
                Err(error) => error.to_string(),
            };
            sleep(COMMAND_PAUSE).await;
        }
    }
}
