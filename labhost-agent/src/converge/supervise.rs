//! Keeps watch over a lab that is ready. One that dies is reported, and never restarted.

use anyhow::Context;
use rootnode_api::ErrorCode;
use rootnode_proto::labhost::{Failure, LabSpec};
use tokio::time::{Instant, sleep};

use super::lab::{Lab, Next, failure};
use crate::{
    docker::Exit,
    health::{self, Level},
    subnet::Subnet,
};

impl Lab<'_> {
    pub(super) async fn supervise(&self) -> anyhow::Result<Next> {
        let (host, record) = (self.host, &self.record);
        let container = match host.docker.container(self.id()).await? {
            Some(container) if container.running => container,
            Some(stopped) => {
                self.see_container(&stopped);
                return Ok(Next::Fail(self.exited(Exit::Code(stopped.exit_code)).await));
            }
            None => return Ok(Next::Fail(self.exited(Exit::Removed).await)),
        };
        let (spec, subnet) =
            record.spec.as_deref().zip(record.subnet).context("the lab's labels are damaged")?;
        let network_id = host.docker.network_id(self.id()).await?.unwrap_or_default();
        host.roster.join(record);
        self.see_container(&container);
        host.labs.see(record, |seen| (seen.settled, seen.network_id) = (true, network_id));
        // Without a budget, an earlier agent started the lab.
        if self.budget.lock().await.is_none() {
            self.confine(&container, subnet).await;
        }

        Ok(tokio::select! {
            () = self.superseded() => Next::Again,
            exit = host.docker.exit(self.id()) => Next::Fail(self.exited(exit).await),
            failure = self.outgrown(spec, &container) => Next::Fail(failure),
            failure = self.probe_until_silent(spec, subnet) => Next::Fail(failure),
        })
    }

    async fn probe_until_silent(&self, spec: &LabSpec, subnet: Subnet) -> Failure {
        let mut silent_since = None;
        loop {
            sleep(spec.probe_interval()).await;
            let health = health::probe(subnet.address(), spec).await;
            if health.level != Level::Silent {
                silent_since = None;
            } else if silent_since.get_or_insert_with(Instant::now).elapsed() >= spec.silent_after()
            {
                let limit = humantime::format_duration(spec.silent_after());
                let detail = format!("the lab was silent for {limit}: {}", health.reason);
                return self.with_log(failure(ErrorCode::PortSilent, detail)).await;
            }
            self.host.labs.see(&self.record, |seen| seen.degraded = health.reason);
        }
    }
}
