//! Tries a template on this host: one lab to test from inside, and a neighbour for it to aim at.
//!
//! Both are accepted and converged like any other lab. They are removed however the test ends, and
//! after a crash by the next agent.

mod breakout;
mod escape;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use futures::Stream;
use rootnode_doctor::Check;
use rootnode_proto::{
    LabId,
    labhost::{CanaryRequest, DoctorResponse, LabReport, LabSpec, Phase, Target, WantedLab},
};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;

use super::look::RESTART_AGENT;
use crate::converge::Converger;

/// Tells the platform that a long boot is not a lost host.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Time for a cluster to pull an image and run a pod.
const COMMAND_DEADLINE: Duration = Duration::from_secs(10 * 60);
/// After this the removal is reported as failed, and goes on by itself.
const REMOVAL_DEADLINE: Duration = Duration::from_secs(2 * 60);

#[derive(Clone)]
pub struct Canary {
    pub converger: Arc<Converger>,
}

impl Canary {
    pub fn start(self, request: CanaryRequest) -> impl Stream<Item = DoctorResponse> {
        let (answers, stream) = mpsc::channel(1);
        // In a task, because a cancelled call drops its handler halfway.
        tokio::spawn(async move {
            let ids = [LabId::random(), LabId::random()];
            let run = async {
                let begun = self.begin(&ids, request.spec.unwrap_or_default()).await;
                let mut checks = tokio::select! {
                    checks = self.test(&ids, begun, &request.command) => checks,
                    () = answers.closed() => Vec::new(),
                };
                checks.push(self.remove(&ids).await);
                checks
            };
            let mut run = std::pin::pin!(run);
            let checks = loop {
                match timeout(HEARTBEAT, &mut run).await {
                    Ok(checks) => break checks,
                    Err(_) => drop(answers.try_send(DoctorResponse::default())),
                }
            };
            let checks = checks.into_iter().map(Into::into).collect();
            let _ = answers.send(DoctorResponse { checks }).await;
        });
        ReceiverStream::new(stream)
    }

    /// Call it before the agent serves, when no canary can be anyone's.
    pub async fn remove_leftovers(&self) {
        let labs = self.converger.labs.live().into_iter();
        let left = labs.filter(|lab| lab.spec.as_ref().is_some_and(|spec| spec.canary));
        let ids: Vec<_> = left.map(|lab| lab.lab_id).collect();
        if let Err(error) = self.want(&ids, Target::Absent, None).await {
            tracing::warn!("the labs of an earlier canary stay, as orphans: {error:#}");
        }
    }

    /// Gives each lab its next generation. It must not be cancelled.
    async fn want(
        &self,
        ids: &[LabId],
        target: Target,
        spec: Option<LabSpec>,
    ) -> anyhow::Result<()> {
        let wanted = ids.iter().map(|id| WantedLab {
            lab_id: id.to_string(),
            generation: self.converger.labs.record(id).map_or(0, |lab| lab.generation) + 1,
            target: target.into(),
            spec: spec.clone(),
            ..Default::default()
        });
        let rejected = self.converger.accept(wanted.collect()).await?;
        rejected.into_iter().next().map_or(Ok(()), |rejection| bail!(rejection.reason))
    }

    async fn begin(&self, ids: &[LabId], spec: LabSpec) -> anyhow::Result<()> {
        // There is no work to save, so the removal need not wait for a clean stop.
        self.want(ids, Target::Running, Some(LabSpec { canary: true, stop_grace_ms: 0, ..spec }))
            .await
    }

    async fn settled(&self, id: &LabId) -> anyhow::Result<LabReport> {
        loop {
            let version = self.converger.labs.version();
            let report = self.converger.labs.report(id).context("the lab is unknown")?;
            if report.phase() != Phase::Converging {
                return Ok(report);
            }
            self.converger.labs.changed_since(version).await;
        }
    }

    /// The lab's container, and a way into its network.
    async fn ready(&self, id: &LabId) -> anyhow::Result<(String, escape::Lab)> {
        if let Some(failure) = self.settled(id).await?.failure {
            bail!("{}: {}", failure.code, failure.detail);
        }
        let container =
            self.converger.docker.container(id).await?.context("the lab was removed")?;
        let subnet = self
            .converger
            .labs
            .record(id)
            .and_then(|lab| lab.subnet)
            .context("the lab was removed")?;
        Ok((container.id, escape::Lab::open(container.pid, subnet)?))
    }

    async fn test(
        &self,
        [id, neighbour]: &[LabId; 2],
        begun: anyhow::Result<()>,
        command: &[String],
    ) -> Vec<Check> {
        const READY: &str = "canary-ready";
        const COMMAND: &str = "canary-command";
        let both = async {
            begun?;
            tokio::try_join!(self.ready(id), self.ready(neighbour))
        };
        let ((container, lab), (_, neighbour)) = match both.await {
            Ok(both) => both,
            Err(error) => {
                let fix = read_log("Fix the other checks of this host, or else the template.", id);
                return vec![Check::fail(READY, format!("{error:#}"), fix)];
            }
        };
        let mut checks = vec![Check::pass(READY, "two labs started and became ready")];
        checks.extend(escape::checks(lab, neighbour).await);
        let privileged =
            self.converger.labs.record(id).and_then(|lab| lab.spec).is_some_and(|s| s.privileged);
        checks.extend(breakout::checks(&self.converger.docker, &container, privileged).await);
        if !command.is_empty() {
            let fix = read_log("Try canary_command by hand in a lab of this template.", id);
            checks.push(
                match self.converger.docker.exec(&container, command, COMMAND_DEADLINE).await {
                    Ok((0, _)) => Check::pass(COMMAND, "canary_command succeeded"),
                    Ok((status, output)) => {
                        let detail =
                            format!("canary_command exited with {status}: {}", output.trim());
                        Check::fail(COMMAND, detail, fix)
                    }
                    Err(error) => Check::fail(COMMAND, error.to_string(), fix),
                },
            );
        }
        checks
    }

    async fn remove(&self, ids: &[LabId]) -> Check {
        const ID: &str = "canary-removed";
        let removal = async {
            self.want(ids, Target::Absent, None).await?;
            let gone = futures::future::try_join_all(ids.iter().map(|id| self.settled(id)));
            timeout(REMOVAL_DEADLINE, gone).await.context("it is taking long, and goes on")?
        };
        match removal.await {
            Ok(_) => Check::pass(ID, "its containers, networks and chains are gone"),
            Err(error) => Check::fail(ID, format!("the removal: {error:#}"), RESTART_AGENT),
        }
    }
}

fn read_log(advice: &str, id: &LabId) -> String {
    format!("# {advice}\njournalctl --unit=labhost-agent --grep={id}")
}
