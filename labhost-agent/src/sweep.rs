//! Compares Docker's listing with the ledger. It takes in labs that the ledger lost, and undoes
//! what a Docker call did after the agent had given up on it. It removes no unknown lab.

use std::{sync::Arc, time::Duration};

use rootnode_proto::{LabId, labhost::Phase};
use tokio::time::{Instant, sleep};

use crate::{
    bridge, converge,
    docker::Found,
    host::Host,
    labs::{Goal, Record},
};

const PING_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// For this long after an abandoned call, every ping is followed by a sweep.
const DOUBT: Duration = Duration::from_secs(120);

pub async fn run(host: Arc<Host>) {
    let mut swept = Instant::now();
    loop {
        sleep(PING_EVERY).await;
        let in_doubt = host.docker.last_abandoned().is_some_and(|at| at.elapsed() < DOUBT);
        let unsure = host.recovered.get().is_none() || host.docker.problem().is_some();
        if in_doubt || unsure || swept.elapsed() > SWEEP_EVERY {
            once(&host).await;
            swept = Instant::now();
        } else {
            host.docker.ping().await;
        }
    }
}

pub async fn once(host: &Arc<Host>) {
    if host.docker.ping().await
        && let Err(error) = sweep(host).await
    {
        tracing::warn!("the sweep will be repeated: {error:#}");
    }
}

async fn sweep(host: &Arc<Host>) -> anyhow::Result<()> {
    let mut leftovers = Vec::new();
    for (id, found) in host.docker.inventory().await? {
        match host.labs.report(&id).map(|report| (report.phase(), report.subnet.is_empty())) {
            None => adopt(host, id, &found).await?,
            Some((Phase::Absent, _)) => leftovers.push(id),
            Some((Phase::Stopped | Phase::Failed, released)) if found.running || released => {
                host.labs.signals(&id).inspect(|signals| signals.recheck.notify_one());
            }
            Some(_) => {}
        }
    }
    host.recovered.get_or_init(|| ());
    host.labs.forget_old_tombstones().await;
    for id in leftovers {
        host.docker.remove_lab(&id, Duration::ZERO, None).await?;
        bridge::delete(&id).await?;
    }
    Ok(())
}

async fn adopt(host: &Arc<Host>, id: LabId, found: &Found) -> anyhow::Result<()> {
    let goal = if found.running { Goal::Running } else { Goal::Stopped };
    let (spec, subnet) = (found.spec().map(Arc::new), Some(found.subnet));
    let record = Record { spec, subnet, ..Record::new(id.clone(), goal) };
    if host.labs.adopt(record.clone()).await? {
        tracing::info!(lab = %id, "recovered a lab from Docker's labels");
        host.roster.join(&record);
        converge::spawn(host, id);
    }
    Ok(())
}
