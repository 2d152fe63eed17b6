//! Compares Docker's listing with the ledger. It takes in labs that the ledger lost, and undoes
//! what a Docker call did after the agent had given up on it. It removes no unknown lab.

use std::{sync::Arc, time::Duration};

use rootnode_proto::{LabId, labhost::Phase};
use tokio::time::{Instant, sleep};

use crate::{
    bridge,
    converge::Converger,
    docker::Found,
    labs::{DesiredState, Record},
    status::HostStatus,
};

const PING_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// For this long after an abandoned call, every ping is followed by a sweep.
const DOUBT: Duration = Duration::from_secs(120);

pub struct Sweep {
    pub converger: Arc<Converger>,
    pub status: Arc<HostStatus>,
}

impl Sweep {
    pub async fn run(self) {
        let docker = &self.converger.docker;
        let mut swept = Instant::now();
        loop {
            sleep(PING_EVERY).await;
            let in_doubt = docker.last_abandoned().is_some_and(|at| at.elapsed() < DOUBT);
            let unsure = self.status.recovered.get().is_none() || docker.problem().is_some();
            if in_doubt || unsure || swept.elapsed() > SWEEP_EVERY {
                self.once().await;
                swept = Instant::now();
            } else {
                docker.ping().await;
            }
        }
    }

    pub async fn once(&self) {
        if self.converger.docker.ping().await
            && let Err(error) = self.sweep().await
        {
            tracing::warn!("the sweep will be repeated: {error:#}");
        }
    }

    async fn sweep(&self) -> anyhow::Result<()> {
        let Converger { docker, labs, .. } = &*self.converger;
        let mut leftovers = Vec::new();
        for (id, found) in docker.inventory().await? {
            match labs.report(&id).map(|report| (report.phase(), report.subnet.is_empty())) {
                None => self.converger.adopt(recovered(id, &found)).await?,
                Some((Phase::Absent, _)) => leftovers.push(id),
                Some((Phase::Stopped | Phase::Failed, released)) if found.running || released => {
                    labs.signals(&id).inspect(|signals| signals.recheck.notify_one());
                }
                Some(_) => {}
            }
        }
        self.status.recovered.get_or_init(|| ());
        labs.forget_old_tombstones().await;
        for id in leftovers {
            docker.remove_lab(&id, Duration::ZERO, None).await?;
            bridge::delete(&id).await?;
        }
        Ok(())
    }
}

fn recovered(id: LabId, found: &Found) -> Record {
    let goal = if found.running { DesiredState::Running } else { DesiredState::Stopped };
    Record { spec: found.spec().map(Arc::new), subnet: Some(found.subnet), ..Record::new(id, goal) }
}
