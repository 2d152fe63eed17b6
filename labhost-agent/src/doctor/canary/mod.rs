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

use crate::{converge, host::Host};

/// Tells the platform that a long boot is not a lost host.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Time for a cluster to pull an image and run a pod.
const COMMAND_DEADLINE: Duration = Duration::from_secs(10 * 60);
/// After this the removal is reported as failed, and goes on by itself.
const REMOVAL_DEADLINE: Duration = Duration::from_secs(2 * 60);

pub fn start(host: Arc<Host>, request: CanaryRequest) -> impl Stream<Item = DoctorResponse> {
    let (answers, stream) = mpsc::channel(1);
    // In a task, because a cancelled call drops its handler halfway.
    tokio::spawn(async move {
        let ids = [LabId::random(), LabId::random()];
        let run = async {
            let begun = begin(&host, &ids, request.spec.unwrap_or_default()).await;
            let mut checks = tokio::select! {
                checks = test(&host, &ids, begun, &request.command) => checks,
                () = answers.closed() => Vec::new(),
            };
            checks.push(remove(&host, &ids).await);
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
pub async fn remove_leftovers(host: &Arc<Host>) {
    let labs = host.labs.live().into_iter();
    let left = labs.filter(|lab| lab.spec.as_ref().is_some_and(|spec| spec.canary));
    let ids: Vec<_> = left.map(|lab| lab.lab_id).collect();
    if let Err(error) = want(host, &ids, Target::Absent, None).await {
        tracing::warn!("the labs of an earlier canary stay, as orphans: {error:#}");
    }
}

/// Gives each lab its next generation. It must not be cancelled.
async fn want(
    host: &Arc<Host>,
    ids: &[LabId],
    target: Target,
    spec: Option<LabSpec>,
) -> anyhow::Result<()> {
    let wanted = ids.iter().map(|id| WantedLab {
        lab_id: id.to_string(),
        generation: host.labs.record(id).map_or(0, |lab| lab.generation) + 1,
        target: target.into(),
        spec: spec.clone(),
        ..Default::default()
    });
    let accepted = host.labs.accept(wanted.collect()).await?;
    accepted.new.into_iter().for_each(|id| converge::spawn(host, id));
    accepted.rejected.into_iter().next().map_or(Ok(()), |rejection| bail!(rejection.reason))
}

async fn begin(host: &Arc<Host>, ids: &[LabId], spec: LabSpec) -> anyhow::Result<()> {
    // There is no work to save, so the removal need not wait for a clean stop.
    want(host, ids, Target::Running, Some(LabSpec { canary: true, stop_grace_ms: 0, ..spec })).await
}

async fn settled(host: &Host, id: &LabId) -> anyhow::Result<LabReport> {
    loop {
        let version = host.labs.version();
        let report = host.labs.report(id).context("the lab is unknown")?;
        if report.phase() != Phase::Converging {
            return Ok(report);
        }
        host.labs.changed_since(version).await;
    }
}

/// The lab's container, and a way into its network.
async fn ready(host: &Host, id: &LabId) -> anyhow::Result<(String, escape::Lab)> {
    if let Some(failure) = settled(host, id).await?.failure {
        bail!("{}: {}", failure.code, failure.detail);
    }
    let container = host.docker.container(id).await?.context("the lab was removed")?;
    let subnet = host.labs.record(id).and_then(|lab| lab.subnet).context("the lab was removed")?;
    Ok((container.id, escape::Lab::open(container.pid, subnet)?))
}

fn read_log(advice: &str, id: &LabId) -> String {
    format!("# {advice}\njournalctl --unit=labhost-agent --grep={id}")
}

async fn test(
    host: &Host,
    [id, neighbour]: &[LabId; 2],
    begun: anyhow::Result<()>,
    command: &[String],
) -> Vec<Check> {
    const READY: &str = "canary-ready";
    const COMMAND: &str = "canary-command";
    let both = async {
        begun?;
        tokio::try_join!(ready(host, id), ready(host, neighbour))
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
    let privileged = host.labs.record(id).and_then(|lab| lab.spec).is_some_and(|s| s.privileged);
    checks.extend(breakout::checks(&host.docker, &container, privileged).await);
    if !command.is_empty() {
        let fix = read_log("Try canary_command by hand in a lab of this template.", id);
        checks.push(match host.docker.exec(&container, command, COMMAND_DEADLINE).await {
            Ok((0, _)) => Check::pass(COMMAND, "canary_command succeeded"),
            Ok((status, output)) => {
                let detail = format!("canary_command exited with {status}: {}", output.trim());
                Check::fail(COMMAND, detail, fix)
            }
            Err(error) => Check::fail(COMMAND, error.to_string(), fix),
        });
    }
    checks
}

async fn remove(host: &Arc<Host>, ids: &[LabId]) -> Check {
    const ID: &str = "canary-removed";
    let removal = async {
        want(host, ids, Target::Absent, None).await?;
        let gone = futures::future::try_join_all(ids.iter().map(|id| settled(host, id)));
        timeout(REMOVAL_DEADLINE, gone).await.context("it is taking long, and goes on")?
    };
    match removal.await {
        Ok(_) => Check::pass(ID, "its containers, networks and chains are gone"),
        Err(error) => Check::fail(ID, format!("the removal: {error:#}"), super::RESTART_AGENT),
    }
}
