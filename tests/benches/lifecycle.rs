//! Times the lifecycle beside the bare Docker calls that it cannot do without, in the sealed world.

use std::time::{Duration, Instant};

use bollard::{
    Docker,
    models::{ContainerCreateBody, HostConfig, Ipam, IpamConfig, NetworkCreateRequest},
    query_parameters::RemoveContainerOptions,
};
use rootnode_tests::{
    api::{items, path, text},
    image,
    timing::{ROUNDS, Times, WARM_UP},
    wait::until,
    world::{Daemon, Machine, World},
};

/// Network create, container create and start, with the same image and limits.
async fn bare_create(docker: &Docker, round: usize) -> anyhow::Result<String> {
    let subnet = IpamConfig { subnet: Some(format!("10.250.{round}.0/29")), ..Default::default() };
    let ipam = Some(Ipam { config: Some(vec![subnet]), ..Default::default() });
    docker
        .create_network(NetworkCreateRequest { name: "bare".into(), ipam, ..Default::default() })
        .await?;
    let host_config = Some(HostConfig {
        network_mode: Some("bare".into()),
        nano_cpus: Some(1_000_000_000),
        memory: Some(256 << 20),
        memory_swap: Some(256 << 20),
        pids_limit: Some(4096),
        ..Default::default()
    });
    let body =
        ContainerCreateBody { image: Some(image::NAME.into()), host_config, ..Default::default() };
    let id = docker.create_container(None, body).await?.id;
    docker.start_container(&id, None).await?;
    Ok(id)
}

async fn bare_destroy(docker: &Docker, id: &str) -> anyhow::Result<()> {
    docker.stop_container(id, None).await?;
    docker
        .remove_container(id, Some(RemoveContainerOptions { v: true, ..Default::default() }))
        .await?;
    Ok(docker.remove_network("bare").await?)
}

fn resident_mb(machine: &Machine, service: &str) -> anyhow::Result<f64> {
    let pages = std::fs::read_to_string(format!("/proc/{}/status", machine.service_pid(service)))?;
    let line = pages.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or_default();
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

fn print_memory(world: &World, when: &str) -> anyhow::Result<()> {
    let server = resident_mb(&world.platform.machine, "server-7080")?;
    let [agent, proxy] = ["agent", "proxy"].map(|name| resident_mb(&world.host().machine, name));
    println!("  resident MB {when}: server {server:.1}, agent {:.1}, proxy {:.1}", agent?, proxy?);
    Ok(())
}

/// How long it takes to notice what nobody reports, at worst.
fn print_reactions(world: &World) {
    let (api, host) = (&world.api, world.host());
    let (mut repair, mut death) = (Duration::ZERO, Duration::ZERO);
    for lab in &items(api.get("/environments"))[..10] {
        let repairs = || api.get("/hosts")[0]["firewall_repairs"].clone();
        let (before, began) = (repairs(), Instant::now());
        host.machine.sh("nft flush table inet rootnode");
        until("the repair", repairs, |now| *now != before);
        repair = repair.max(began.elapsed());

        let began = Instant::now();
        host.docker(&["kill", text(&lab["container_id"])]);
        api.wait_for(lab, "status", "error");
        death = death.max(began.elapsed());
    }
    println!(
        "  slowest of 10: firewall repaired {repair:.0?}, killed lab shown as error {death:.0?}"
    );
}

fn main() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for daemon in [Daemon::Shipped, Daemon::Stock] {
        println!("{daemon:?} Docker settings, medians of {ROUNDS} interleaved rounds");
        let world = World::with(daemon, &[]);
        let api = &world.api;
        let docker = Docker::connect_with_unix(
            &world.host().docker_host(),
            60,
            bollard::API_DEFAULT_VERSION,
        )?;
        let docker = runtime.block_on(docker.negotiate_version())?;
        let mut times = Times::default();
        for round in 0..WARM_UP + ROUNDS {
            let id =
                times.take("Docker create", || runtime.block_on(bare_create(&docker, round)))?;
            // Until it is ready, the stand-in ignores SIGTERM.
            let logs = || world.host().docker(&["logs", &id]);
            until("the bare container", logs, |log| log.contains("ready"));
            times.take("Docker destroy", || runtime.block_on(bare_destroy(&docker, &id)))?;

            let lab = times.take("create", || api.create("student", "lab"));
            times.take("read", || api.read(&lab));
            times.take("events", || api.events(&lab));
            times.take("logs", || api.get(&path(&lab, "/logs")));
            for action in ["probe", "activity", "suspend", "resume", "reset"] {
                times.take(action, || api.act(&lab, action).expect(200));
            }
            let labs = || api.get("/hosts")[0]["labs"].clone();
            until("the old lab to go", labs, |labs| labs == 1);
            times.take("destroy", || api.destroy(&lab).expect(200));
        }
        times.print(&[("create", "Docker create"), ("destroy", "Docker destroy")]);
        print_memory(&world, "idle, after all that")?;
        (0..100).for_each(|number| drop(api.create(&number.to_string(), "lab")));
        print_memory(&world, "with 100 labs")?;
        print_reactions(&world);
    }
    Ok(())
}
