//! Stopping and removing. The chain goes after the network, and the subnet is released last.

use std::time::{Duration, SystemTime};

use anyhow::anyhow;

use super::{FAILURE_DELAY, Lab, Next};
use crate::labs::Seen;

impl Lab<'_> {
    pub(super) async fn stop(&self) -> anyhow::Result<Next> {
        self.stop_container(self.grace()).await?;
        self.host.labs.see(&self.record, |seen| seen.settled = true);
        Ok(Next::Rest)
    }

    pub(super) async fn remove(&self) -> anyhow::Result<Next> {
        self.remove_everything(self.grace()).await?;
        self.host
            .labs
            .amend(&self.record, |lab| (lab.spec, lab.removed_at) = (None, Some(SystemTime::now())))
            .await?;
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
                self.remove_everything(Duration::ZERO).await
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
        if let Some(container) = host.docker.container(id).await? {
            if container.running && !grace.is_zero() {
                host.docker.stop(&container.id, grace).await?;
            }
            host.docker.remove(&container.id).await?;
        }
        host.docker.remove_network(id).await?;
        host.work.forget(id).await;
        let revision = host.roster.leave(id);
        host.firewall.reached(revision).await.map_err(|cause| anyhow!(cause))?;
        // Or the next lab in this subnet would inherit this one's allowlist.
        host.proxy.reached(revision).await.map_err(|cause| anyhow!(cause))?;
        host.labs
            .see(&self.record, |seen| *seen = Seen { settled: seen.settled, ..Seen::default() });
        host.labs.amend(&self.record, |lab| lab.subnet = None).await
    }
}
