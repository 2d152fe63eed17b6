//! Makes the parts of a running agent, hands each the others that it uses, and starts them in order.

use std::{
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    sync::{Arc, OnceLock},
};

use anyhow::Context;
use rootnode_service::monitor;

use crate::{
    bandwidth::Bandwidth,
    converge::Converger,
    docker::Docker,
    doctor::canary::Canary,
    egress::Egress,
    firewall::Firewall,
    grpc,
    images::Pulls,
    labs::Labs,
    metrics::Metrics,
    oom,
    settings::Settings,
    slots::{self, StartSlots},
    status::{self, HostStatus},
    storage::Disks,
    sweep::Sweep,
    work::Staging,
};

pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let settings = Arc::new(settings);
    let listener = grpc::Listener::bind(&settings).await?;
    // Abstract sockets belong to a network namespace, as the one firewall table does.
    let _only_agent = UnixListener::bind_addr(&SocketAddr::from_abstract_name("labhost-agent")?)
        .context("another labhost-agent already runs on this host")?;
    settings.subnet_pool.check_unused().context("choose another --subnet-pool")?;

    let converger = Arc::new(Converger {
        labs: Labs::open(&settings.state_dir, settings.subnet_pool)?.into(),
        docker: Docker::new(&settings).into(),
        disks: Disks::new(&settings).into(),
        bandwidth: Bandwidth::set_up(settings.uplink_mbit).await,
        oom: Arc::default(),
        roster: Arc::default(),
        firewall: Arc::default(),
        proxy: Arc::default(),
        outbox: Arc::default(),
        work: Staging::new(&settings.state_dir).into(),
        start_slots: StartSlots::new(slots::Limits::new(settings.max_starting)).into(),
    });
    let Converger { labs, docker, disks, firewall, outbox, work, start_slots, .. } = &*converger;
    let status = Arc::new(HostStatus {
        offer: status::offer(&settings)?,
        docker: docker.clone(),
        firewall: firewall.clone(),
        disks: disks.clone(),
        recovered: OnceLock::new(),
    });
    let canary = Canary { converger: converger.clone() };

    // Before the first firewall is written, so that labs which only Docker remembers keep their chains.
    let sweep = Sweep { converger: converger.clone(), status: status.clone() };
    let known = labs.live();
    known.iter().for_each(|record| _ = converger.roster.join(record));
    sweep.once().await;
    known.into_iter().for_each(|record| converger.spawn(record.lab_id));
    canary.remove_leftovers().await;
    tokio::spawn(sweep.run());
    start_loops(&settings, &converger);

    let metrics = Metrics {
        status: status.clone(),
        labs: labs.clone(),
        start_slots: start_slots.clone(),
        certificate: settings.tls_files(),
    };
    monitor::start(settings.metrics_listen, metrics).await?;
    rootnode_service::ready();
    let service = grpc::Service {
        settings,
        status,
        labs: labs.clone(),
        docker: docker.clone(),
        outbox: outbox.clone(),
        work: work.clone(),
        pulls: Pulls::new(docker.clone()),
        canary,
        converger,
    };
    grpc::serve(listener, service).await
}

fn start_loops(settings: &Arc<Settings>, converger: &Converger) {
    let Converger { docker, disks, oom, roster, firewall, proxy, outbox, .. } = converger;
    let firewall =
        Firewall { settings: settings.clone(), progress: firewall.clone(), outbox: outbox.clone() };
    tokio::spawn(firewall.run(roster.subscribe()));
    let egress =
        Egress { settings: settings.clone(), progress: proxy.clone(), outbox: outbox.clone() };
    tokio::spawn(egress.run(roster.subscribe()));
    tokio::spawn(oom::report_kills(oom.clone(), docker.clone(), outbox.clone()));
    let (disks, docker) = (disks.clone(), docker.clone());
    tokio::spawn(async move { disks.sample(&docker).await });
}
