//! Making, reading and removing labs, beside JupyterHub and beside Docker's own calls.

use std::{thread::sleep, time::Duration};

use rootnode_tests::{
    api::{at_once, items, path, text},
    bench::median,
    usage,
    wait::until,
    world::{KEY, Machine, Visitor, World, policy},
};

use crate::{
    bare::Bare,
    hub::{self, Hub},
    report::Row,
    times::{ROUNDS, Times, WARM_UP, timed_ms},
    wrk::Load,
};

const HUB: &str = "JupyterHub";
const DOCKER: &str = "bare Docker";
const BURST: usize = 50;
/// For work that takes seconds.
const LONG_ROUNDS: usize = 3;
const CLASS: usize = 200;
const FULL: usize = 300;
/// Covers a round of health probes, a sweep and a turn of the reaper.
const IDLE: Duration = Duration::from_secs(60);

/// The tests' policy, with the reaper at its default pace.
fn use_templates(world: &World, templates: &[(&str, &str)]) {
    world.write_policy(&policy(templates).replace("reaper_interval: 200ms\n", ""));
    let pools = || items(world.api.get("/pools"));
    until("the policy", pools, |pools| {
        pools.iter().filter(|pool| pool["warm"] != 0).count() == templates.len()
    });
    at_rest(world);
}

fn world(templates: &[(&str, &str)]) -> World {
    let world = World::new(&[("replaced", "warm: 1")]);
    use_templates(&world, &[]);
    use_templates(&world, templates);
    world
}

/// Waits until every pool is full and the host has done all that it was asked.
fn at_rest(world: &World) {
    let unsettled =
        "SELECT count(*) FROM labs WHERE released_at IS NULL AND settled_generation < generation";
    let left = || -> i64 {
        let pools = items(world.api.get("/pools"));
        let gaps = pools.iter().filter_map(|p| Some(p["warm"].as_i64()? - p["ready"].as_i64()?));
        gaps.map(i64::abs).sum::<i64>() + world.platform.sql(unsettled).parse().unwrap_or(0)
    };
    while let before @ 1.. = left() {
        until("the host to get on", left, |now| *now <= 0.max(before - 20));
    }
}

pub fn one_at_a_time() -> Vec<Row> {
    let kept = ("kept", "warm: 1, keep: [/data], keep_opened_late: true");
    let mut world = world(&[("warm", "warm: 1"), kept]);
    let (hub, bare) = (Hub::start(&mut world), Bare::on(world.host()));
    let (api, mut times) = (&world.api, Times::default());
    let mut worker = api.create("worker", "kept");
    for round in 0..WARM_UP + ROUNDS {
        at_rest(&world);
        let made = times.take("bare create", || bare.create(round));
        times.take("bare destroy", || bare.destroy(&made));
        times.take("hub create", || hub.create(round));
        times.take("hub destroy", || hub.destroy(round));
        let cold = times.take("create", || api.create("cold", "lab"));
        times.take("reset", || api.act(&cold, "reset").expect(200));
        at_rest(&world);
        times.take("destroy", || api.destroy(&cold).expect(200));

        let warm = times.take("warm create", || api.create("warm", "warm"));
        at_rest(&world);
        times.take("warm reset", || api.act(&warm, "reset").expect(200));
        api.destroy(&warm).expect(200);
        world.host().exec(&worker, "head -c 1048576 /dev/urandom >/data/progress.db");
        at_rest(&world);
        worker = times.take("kept reset", || api.act(&worker, "reset").expect(200));
    }
    let row = |work, ours, theirs| {
        Row::new(work, times.median_ms(ours), " ms").beside(HUB, times.median_ms(theirs))
    };
    vec![
        row("Create, cold", "create", "hub create")
            .beside(DOCKER, times.median_ms("bare create"))
            .at_most(0.9),
        row("Create, warm", "warm create", "hub create").at_most(1.0 / 40.0),
        row("Reset, cold", "reset", "hub create"),
        row("Reset, warm", "warm reset", "hub create").at_most(1.0 / 40.0),
        row("Reset, warm, with 1 MB of kept work", "kept reset", "hub create"),
        row("Destroy", "destroy", "hub destroy").beside(DOCKER, times.median_ms("bare destroy")),
    ]
}

pub fn fifty_at_once() -> Vec<Row> {
    fn burst<T: Send + Sync>(
        create: impl Fn(usize) -> T + Sync,
        destroy: impl Fn(usize, &T) + Sync,
    ) -> [f64; 2] {
        let (creating, made) = timed_ms(|| at_once(BURST, create));
        [creating, timed_ms(|| at_once(BURST, |number| destroy(number, &made[number]))).0]
    }

    let mut world = world(&[]);
    let (hub, bare, api) = (Hub::start(&mut world), Bare::on(world.host()), &world.api);
    let round = |_| {
        [
            burst(
                |n| api.create(&n.to_string(), "lab"),
                |_, lab| drop(api.destroy(lab).expect(200)),
            ),
            burst(|n| hub.create(n), |n, ()| hub.destroy(n)),
            burst(|n| bare.create(n), |_, made| bare.destroy(made)),
        ]
    };
    let rounds: Vec<_> = (0..LONG_ROUNDS).map(round).collect();
    let row = |work, step: usize| {
        let [ours, theirs, floor] =
            [0, 1, 2].map(|side| median(rounds.iter().map(|round| round[side][step])) / 1000.0);
        Row::new(work, ours, " s").beside(HUB, theirs).beside(DOCKER, floor)
    };
    vec![
        row("50 creates at once, cold", 0).at_most(0.5),
        row("50 destroys at once", 1).at_most(0.6),
    ]
}

/// The server, the gateway, the agent and the proxy.
fn our_processes(world: &World) -> [u32; 4] {
    let (platform, host) = (&world.platform.machine, &world.host().machine);
    [(platform, "server-7080"), (platform, "gateway-7081"), (host, "agent"), (host, "proxy")]
        .map(|(machine, service)| pid(machine, service))
}

fn pid(machine: &Machine, service: &str) -> u32 {
    machine.service_pid(service).as_raw().unsigned_abs()
}

pub fn with_a_hundred() -> Vec<Row> {
    let mut world = world(&[]);
    let hub = Hub::start(&mut world);
    let (api, client) = (&world.api, &world.platform.machine);
    let labs = at_once(100, |number| api.create(&number.to_string(), "lab"));
    at_once(100, |number| hub.create(number));
    let gateway = world.start_gateway(&[]);
    let their_proxy = Visitor::new(client.network.clone(), &hub.host.address, hub::PROXY_PORT);
    for (number, lab) in labs.iter().enumerate() {
        gateway.enter(lab).get("/").expect(200);
        // The stand-in has no page under that prefix, and says so itself.
        their_proxy.get(&format!("/user/u{number}/")).expect(404);
    }
    let memory = |work, measure: fn(u32) -> f64| {
        let ours = our_processes(&world).map(measure);
        eprintln!("  {work}, MB of the server, gateway, agent and proxy: {ours:.1?}");
        Row::new(work, ours.iter().sum(), " MB")
            .beside("JupyterHub with its proxy", measure(pid(&hub.host.machine, "hub")))
            .at_most(1.0 / 3.0)
    };
    let proportional = memory("Memory with 100 labs, PSS", usage::proportional_mb);
    let resident = memory("Memory with 100 labs, RSS", usage::resident_mb);

    // Both lists have 100 entries that run and 900 that do not.
    world.platform.sql(
        "WITH made AS (
           INSERT INTO labs (lab_id, lab_host_id, spec, template, admitted, released_at)
           SELECT lpad(n::text, 11, '0'), lab_host_id, spec, template, true, now()
           FROM (SELECT * FROM labs WHERE released_at IS NULL LIMIT 1) model, generate_series(1, 900) n
           RETURNING lab_id)
         INSERT INTO environments
         SELECT copy.* FROM (SELECT e FROM environments e LIMIT 1) model, made,
           jsonb_populate_record(e, jsonb_build_object('environment_id', gen_random_uuid(),
             'routing_token', md5(made.lab_id), 'status', 'destroyed', 'lab_id', made.lab_id)) copy",
    );
    let (list, their_list) =
        ("/environments?include_destroyed=true&limit=1000", "/users?limit=1000");
    assert_eq!([items(api.get(list)).len(), hub.count(their_list)], [hub::USERS; 2]);
    let rates = |work, ours: &str, theirs, connections| {
        let (url, headers) = (
            format!("http://127.0.0.1:7080{ours}"),
            vec![("X-Provisioner-Key".into(), KEY.into())],
        );
        let loads = [Load { url, headers, connections }, hub.load(theirs, connections)];
        let rounds: Vec<_> =
            (0..LONG_ROUNDS).map(|_| loads.each_ref().map(|load| load.run(client, 3)[0])).collect();
        let [ours, theirs] = [0, 1].map(|side| median(rounds.iter().map(|round| round[side])));
        Row::new(work, ours, "/s").beside(HUB, theirs).at_least(10.0)
    };
    vec![
        rates("Read one environment", &path(&labs[0], ""), "/users/u0", 16),
        rates("List 1,000", list, their_list, 2),
        proportional,
        resident,
    ]
}

pub fn on_a_full_host() -> Vec<Row> {
    let world = world(&[]);
    let (api, bare, mut times) = (&world.api, Bare::on(world.host()), Times::default());
    for number in 0..WARM_UP + ROUNDS {
        times.take("first creates", || api.create(&format!("early-{number}"), "lab"));
    }
    use_templates(&world, &[("class", &format!("warm: {CLASS}"))]);
    let arrival = timed_ms(|| at_once(CLASS, |number| api.create(&number.to_string(), "class"))).0;
    use_templates(&world, &[]);
    let mut rows = vec![
        Row::new("200 creates at once, warm", arrival, " ms")
            .beside("one cold create", times.median_ms("first creates"))
            .at_most(3.0),
    ];

    let room = FULL - CLASS - WARM_UP - ROUNDS;
    let labs = at_once(room, |number| api.create(&format!("late-{number}"), "lab"));
    world.start_gateway(&[]).enter(&labs[0]).get("/").expect(200);
    assert_eq!(api.get("/hosts")[0]["labs"], FULL);
    usage::wait_for_quiet();
    let idle = usage::cpu_shares(&our_processes(&world), || sleep(IDLE));
    eprintln!("  idle share of the server, gateway, agent and proxy: {idle:.4?}");

    api.destroy(&labs[0]).expect(200);
    for round in 0..WARM_UP + ROUNDS {
        let made = times.take("bare create", || bare.create(round));
        times.take("bare destroy", || bare.destroy(&made));
        let lab = times.take("create", || api.create("last", "lab"));
        times.take("destroy", || api.destroy(&lab).expect(200));
    }
    let row = |work, ours, floor| {
        Row::new(work, times.median_ms(ours), " ms").beside(DOCKER, times.median_ms(floor))
    };
    let [repair, death] = reactions(&world, &labs[1..=10]);
    rows.extend([
        row("Create the 300th lab, cold", "create", "bare create").at_most(1.1),
        row("Destroy the 300th lab", "destroy", "bare destroy").at_most(1.1),
        Row::new("Idle CPU with 300 labs", idle.iter().sum::<f64>() * 100.0, "% of a core")
            .at_most(3.0),
        Row::new("Repair a flushed firewall of 300 labs, slowest of 10", repair, " ms"),
        Row::new("Show a killed lab as `error`, slowest of 10", death, " ms"),
    ]);
    rows
}

/// How long it takes at worst to notice what nobody reports.
fn reactions(world: &World, labs: &[serde_json::Value]) -> [f64; 2] {
    let (api, host, mut worst) = (&world.api, world.host(), [0_f64; 2]);
    for lab in labs {
        let repairs = || api.get("/hosts")[0]["firewall_repairs"].clone();
        let before = repairs();
        let (repair, _) = timed_ms(|| {
            host.machine.sh("nft flush table inet rootnode");
            until("the repair", repairs, |now| *now != before)
        });
        let (death, _) = timed_ms(|| {
            host.docker(&["kill", text(&lab["container_id"])]);
            api.wait_for(lab, "status", "error")
        });
        worst = [worst[0].max(repair), worst[1].max(death)];
    }
    worst
}
