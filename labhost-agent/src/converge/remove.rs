//! Stopping and removing. The chain goes after the network, and the subnet is released last.

use std::time::{Duration, SystemTime};

use anyhow::anyhow;

use super::lab::{FAILURE_DELAY, Lab, Next};
use crate::{
    bridge,
    labs::{Record, Seen},
    storage,
};

impl Lab<'_> {
    pub(super) async fn stop(&self) -> anyhow::Result<Next> {
        self.stop_container(self.grace()).await?;
        self.host.labs.see(&self.record, |seen| seen.settled = true);
        if self.host.disks.problem().is_some() {
            self.reclaim().await;
        }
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
        self.reclaim().await;
        Ok(Next::Rest)
    }

    /// A lab that never became ready has nothing to save, and may well ignore SIGTERM.
    fn grace(&self) -> Duration {
        let spec = self.record.spec.as_ref().filter(|_| self.record.was_used());
        spec.map(|spec| spec.stop_grace()).unwrap_or_default()
    }

    /// Gives classmates what room a stopped lab can spare. A failure must not hold up its state.
    async fn reclaim(&self) {
        let docker = &self.host.docker;
        self.host.disks.make_room(docker);
        if self.record.was_used()
            && let Ok(Some(container)) = docker.container(self.id()).await
            && !container.running
            && let Err(error) = storage::reclaim(docker, &container).await
        {
            tracing::warn!("freeing the disk that the lab reserved: {error:#}");
        }
    }

    pub(super) async fn stop_container(&self, grace: Duration) -> anyhow::Result<()> {
        let docker = &self.host.docker;
        self.host.disks.make_room(docker);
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
        host.disks.make_room(&host.docker);
        let network_id = host.labs.report(id).map(|report| report.network_id);
        host.docker.remove_lab(id, grace, network_id.filter(|id| !id.is_empty())).await?;
        let leave = async {
            host.work.forget(id).await;
            host.oom.forget(id);
            let revision = host.roster.leave(id);
            host.firewall.reached(revision).await?;
            // Or the next lab in this subnet would inherit this one's allowlist.
            host.proxy.reached(revision).await
        };
        let (deleted, left) = tokio::join!(bridge::delete(id), leave);
        deleted.and(left.map_err(|cause| anyhow!(cause)))?;
        host.labs
            .see(&self.record, |seen| *seen = Seen { settled: seen.settled, ..Seen::default() });
        Ok(())
    }
}
