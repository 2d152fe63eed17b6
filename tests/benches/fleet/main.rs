//! A large fleet beside an empty one, on simulated agents; then real hosts with one cut off.

mod simulated;

use std::time::{Duration, Instant};

use rootnode_proto::labhost::{Target, WantedLab};
use rootnode_tests::{
    api::items,
    timing::{ROUNDS, Times, WARM_UP},
    wait::until,
    world::{World, policy},
};

const HOSTS: u16 = 100;
const LABS_PER_HOST: u32 = 200;
const EVENTS_PER_ENVIRONMENT: u32 = 50;
/// Requests of a millisecond need more rounds than starts do.
const QUICK_ROUNDS: usize = 200;
const IDLE: Duration = Duration::from_secs(20);

/// The large fleet's rows are copies of a real environment's, made in SQL.
fn world(hosts: u16, labs_per_host: u32) -> anyhow::Result<World> {
    let world = World::new(&[]);
    let (api, platform) = (&world.api, &world.platform);
    api.destroy(&api.create("model", "lab")).expect(200);
    platform.kill_server();
    world.host().kill_agent();
    platform.sql(&format!(
        "BEGIN;
         INSERT INTO lab_hosts SELECT 'simulated-' || h, '', 'https://127.0.0.1:' || 20000 + h, tls_ca_path,
           tls_cert_path, tls_key_path FROM lab_hosts, generate_series(1, {hosts}) h;
         UPDATE lab_hosts SET enabled = false, removed_at = now() WHERE lab_host_id = 'host-1';
         CREATE TEMPORARY TABLE made AS
           SELECT gen_random_uuid() AS id, 'simulated-' || h AS host, lpad((h * 1000 + n)::text, 11, '0') AS lab
           FROM generate_series(1, {hosts}) h, generate_series(1, {labs_per_host}) n;
         INSERT INTO labs (lab_id, lab_host_id, environment_id, spec, template, admitted, container_id,
                           sent_generation, reported_generation, settled_generation, ready_generation)
           SELECT lab, host, id, spec, template, true, lab, 1, 1, 1, 1 FROM made, labs;
         INSERT INTO environments (environment_id, student_id, lab_host_id, lab_id, status, routing_token, template,
                                   idle_after, last_active_at, image_ref, cpu_limit, mem_limit_mb, pids_limit, storage_limit_mb)
           SELECT id, lab, host, lab, 'running', md5(lab), template, idle_after, now(), image_ref, 1, 1, 1, 1
           FROM made, environments;
         INSERT INTO environment_events (environment_id, event_type, actor, detail)
           SELECT id, 'extended', 'system', '{{}}' FROM generate_series(1, {EVENTS_PER_ENVIRONMENT}), made;
         COMMIT"
    ));
    platform.sql("VACUUM ANALYZE");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for host in 1..=hosts {
        let lab = |n| WantedLab {
            lab_id: format!("{:011}", u32::from(host) * 1000 + n),
            generation: 1,
            target: Target::Running.into(),
            ..Default::default()
        };
        let labs = (1..=labs_per_host).map(lab).map(simulated::report).collect();
        let _entered = runtime.enter();
        simulated::start(
            &world.pki(),
            &format!("simulated-{host}"),
            ([127, 0, 0, 1], 20000 + host).into(),
            labs,
        )?;
    }
    // The agents listen on the platform's loopback, so their thread is started there.
    platform
        .machine
        .network
        .enter(|| std::thread::spawn(move || runtime.block_on(std::future::pending::<()>())));
    let pool = format!("warm: {}", WARM_UP + QUICK_ROUNDS);
    world.write_policy(&policy(&[("warm", &pool)]).replace("200ms", "60s"));
    platform.start_server().wait_until_healthy();
    until("the pool", || api.get("/pools"), |pools| pools[1]["ready"] == pools[1]["warm"]);
    Ok(world)
}

fn idle_share(world: &World) -> anyhow::Result<f64> {
    let tasks = format!("/proc/{}/task", world.platform.machine.service_pid("server-7080"));
    let busy = || -> anyhow::Result<f64> {
        let mut nanoseconds = 0.0;
        for task in std::fs::read_dir(&tasks)? {
            let figures = std::fs::read_to_string(task?.path().join("schedstat"))?;
            nanoseconds += figures.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(nanoseconds / 1e9)
    };
    let (before, began) = (busy()?, Instant::now());
    std::thread::sleep(IDLE);
    Ok((busy()? - before) / began.elapsed().as_secs_f64())
}

fn at_scale() -> anyhow::Result<()> {
    const NAMES: [[&str; 2]; 6] = [
        ["warm create, large", "warm create, empty"],
        ["read, large", "read, empty"],
        ["events, large", "events, empty"],
        ["by student, large", "by student, empty"],
        ["hosts, large", "hosts, empty"],
        ["cold create, large", "cold create, empty"],
    ];
    let worlds = [world(HOSTS, LABS_PER_HOST)?, world(1, 0)?];
    println!(
        "Simulated agents: {HOSTS} hosts, {} environments, a million events",
        u32::from(HOSTS) * LABS_PER_HOST
    );
    println!("  idle server: {:.1}% of a core", idle_share(&worlds[0])? * 100.0);
    let mut times = Times::default();
    for round in 0..WARM_UP + QUICK_ROUNDS {
        for (side, World { api, .. }) in worlds.iter().enumerate() {
            let lab = times.take(NAMES[0][side], || api.create(&format!("s{round}"), "warm"));
            times.take(NAMES[1][side], || api.read(&lab));
            times.take(NAMES[2][side], || api.events(&lab));
            times.take(NAMES[3][side], || api.get(&format!("/environments?student_id=s{round}")));
        }
    }
    for round in 0..WARM_UP + ROUNDS {
        for (side, World { api, .. }) in worlds.iter().enumerate() {
            times.take(NAMES[4][side], || api.get("/hosts"));
            times.take(NAMES[5][side], || api.create(&format!("cold{round}"), "lab"));
        }
    }
    times.print(&NAMES.map(|[large, empty]| (large, empty)));
    Ok(())
}

fn with_a_host_cut_off() {
    println!(
        "Three real hosts and two servers: a lab on another host, while the first is whole or cut off"
    );
    let mut world = World::new(&[]);
    world.grow_to(3);
    let (api, mut times) = (world.platform.start_server_on(7081), Times::default());
    (0..3).for_each(|number| drop(api.create(&number.to_string(), "lab")));
    let labs = items(api.get("/environments"));
    let on = |host: &str| {
        labs.iter().find(|lab| lab["lab_host_id"] == host).expect("a lab on each host")
    };
    for (name, cut) in [("resume, whole", false), ("resume, cut off", true)] {
        world.partition(cut);
        api.no_wait().act(on("host-1"), if cut { "suspend" } else { "resume" }).expect(202);
        for _ in 0..WARM_UP + ROUNDS {
            api.act(on("host-2"), "suspend").expect(200);
            times.take(name, || api.act(on("host-2"), "resume").expect(200));
        }
    }
    times.print(&[("resume, cut off", "resume, whole")]);
}

fn main() -> anyhow::Result<()> {
    at_scale()?;
    with_a_host_cut_off();
    Ok(())
}
