//! Stopping and removing. The chain goes after the container, and the subnet is released last.

use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use rootnode_proto::LabId;

use super::{FAILURE_DELAY, Lab, Next};
use crate::{
    bridge,
    docker::Docker,
    labs::{Record, Seen},
};

impl Lab<'_> {
    pub(super) async fn stop(&self) -> anyhow::Result<Next> {
        self.stop_container(self.grace()).await?;
        self.host.labs.see(&self.record, |seen| seen.settled = true);
        Ok(Next::Rest)
    }

    pub(super) async fn remove(&self) -> anyhow::Result<Next> {
        self.remove_everything(self.grace()).await?;
        let bury = |lab: &mut Record| {
            (lab.spec, lab.subnet, lab.removed_at) = (None, None, Some(SystemTime::now()));
        };
        self.host.labs.amend(&self.record, bury).await?;
        tracing::info!("the lab is removed");
        Ok(Next::Again)
    }

    /// A failed first start leaves nothing. Any later failure keeps the student's files.
    pub(super) async fn tidy_failure(&self) -> anyhow::Result<Next> {
        let report = || self.host.labs.see(&self.record, |seen| seen.settled = true);
        let mut tidy = std::pin::pin!(async {
            if self.record.was_used() {
                self.stop_container(Duration::ZERO).await
            } else {
                self.remove_everything(Duration::ZERO).await?;
                self.host.labs.amend(&self.record, |lab| lab.subnet = None).await
            }
        });
        let prompt = tokio::time::timeout(FAILURE_DELAY, &mut tidy).await;
        report();
        match prompt {
            Ok(outcome) => outcome?,
            Err(_) => tidy.await?,
        }
        Ok(Next::Rest)
    }

    /// A lab that never became ready has nothing to save, and may well ignore SIGTERM.
    fn grace(&self) -> Duration {
        let spec = self.record.spec.as_ref().filter(|_| self.record.was_used());
        spec.map(|spec| spec.stop_grace()).unwrap_or_default()
    }

    async fn stop_container(&self, grace: Duration) -> anyhow::Result<()> {
        let docker = &self.host.docker;
        match docker.container(self.id()).await? {
            Some(container) => {
                self.see_container(&container);
                if container.running {
                    docker.stop(&container.id, grace).await?;
                }
            }
            None => self.host.labs.see(&self.record, |seen| seen.container_id.clear()),
        }
        Ok(())
    }

    async fn remove_everything(&self, grace: Duration) -> anyhow::Result<()> {
        let (host, id) = (self.host, self.id());
        // A bridge that has no chain passes nothing, so the two may go in either order.
        let leave = async {
            host.work.forget(id).await;
            let revision = host.roster.leave(id);
            host.firewall.reached(revision).await?;
            // Or the next lab in this subnet would inherit this one's allowlist.
            host.proxy.reached(revision).await
        };
        remove_objects(&host.docker, id, grace, leave).await?.map_err(|cause| anyhow!(cause))?;
        host.labs
            .see(&self.record, |seen| *seen = Seen { settled: seen.settled, ..Seen::default() });
        Ok(())
    }
}

/// Removes a lab's container, and then its network and bridge while `meanwhile` runs.
pub async fn remove_objects<T>(
    docker: &Docker,
    id: &LabId,
    grace: Duration,
    meanwhile: impl Future<Output = T>,
) -> anyhow::Result<T> {
    let container = async {
        let Some(container) = docker.container(id).await? else { return Ok(()) };
        if container.running && !grace.is_zero() {
            docker.stop(&container.id, grace).await?;
        }
        docker.remove(&container.id).await
    };
    // Docker reads all its networks to find one.
    let (container, network_id) = tokio::join!(container, docker.network_id(id));
    container?;
    let network = async {
        match network_id? {
            Some(network_id) => docker.remove_network(&network_id).await,
            None => Ok(()),
        }
    };
    let (network, bridge, outcome) = tokio::join!(network, bridge::delete(id), meanwhile);
    network?;
    bridge.map(|()| outcome)
}
