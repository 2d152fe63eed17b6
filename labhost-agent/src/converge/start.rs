//! A generation's one attempt to start a lab: subnet, image, a turn to boot, launch, ready.

use std::time::Duration;

use anyhow::Context;
use rootnode_api::ErrorCode;
use rootnode_proto::labhost::{Failure, LabSpec};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    lab::{Lab, Next, failure},
    launch::Setback,
};
use crate::{
    docker::{self, Container, Exit},
    health::{self, Level},
    subnet::Subnet,
};

/// Readiness is polled after a tenth of the time waited so far, within these bounds: a quick lab
/// is seen at once, and a slow one is not hammered.
const FASTEST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(500);
/// How long to leave Docker alone after it failed to answer.
const DOCKER_RETRY: Duration = Duration::from_millis(250);
/// A `ready_command` costs a process start, so it is repeated no faster than this.
const COMMAND_PAUSE: Duration = Duration::from_millis(250);

impl Lab<'_> {
    pub(super) async fn start(&self) -> anyhow::Result<Next> {
        let spec = self.record.spec.as_deref().context("the lab has no spec")?;
        let Some(subnet) = self.record.subnet else { return self.find_subnet().await };
        let admit = async {
            let image = self.fetch_image(spec).await;
            // A warm lab has booted already, and does not queue behind those that have not.
            let warm = self.record.restore && self.record.was_used();
            (image, if warm { None } else { Some(self.host.start_slots.take(spec).await) })
        };
        let _slot = match self.unless_superseded(admit).await {
            None => return Ok(Next::Again),
            Some((Err(failure), _)) => return Ok(Next::Fail(failure)),
            Some((Ok(()), slot)) => slot.transpose()?,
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
                Ok(Next::Fail(
                    self.with_log(failure(ErrorCode::StartupBudgetExceeded, detail)).await,
                ))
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
        let pool = labs.pool.0;
        let detail = format!("every subnet of {pool} is in use: widen the agent's --subnet-pool");
        Ok(Next::Fail(failure(ErrorCode::NoSubnet, detail)))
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
            Err(_) => {
                return Err(failure(ErrorCode::StartupBudgetExceeded, "Docker gave no answer"));
            }
        };
        outcome.map_err(|error| {
            let detail = format!("{} is not on this host. {error}", spec.image);
            failure(ErrorCode::ImageUnavailable, detail)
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
        tokio::select! {
            () = self.superseded() => Ok(None),
            exit = self.host.docker.exit(self.id()) => Err(self.exited(exit).await),
            failure = self.outgrown(spec, &container) => Err(failure),
            degraded = self.ready(spec, subnet, &container, waiting_for) => Ok(Some(degraded)),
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
