//! A lab cannot starve its neighbours.

use std::{net::TcpStream, time::Duration};

use rootnode_tests::{
    api::text,
    wait::until,
    world::{Daemon, World},
};
use serde_json::Value;

use crate::{
    containment::gateway_of,
    packets::{connects, send_udp},
};

/// Writes 20 MB a second to its output, and at most 1 GB.
const FILL: &str = "for n in $(seq 500); do head -c 2000000 /dev/urandom; sleep 0.1; done";

/// One of the lab's own cgroup files, under version 2 or 1.
fn cgroup(world: &World, lab: &Value, controller: &str, file: &str) -> String {
    world.host().exec(
        lab,
        &format!("cd /sys/fs/cgroup; [ ! -d {controller} ] || cd {controller}; exec cat {file}"),
    )
}

fn fill_until_stopped(world: &World, lab: &Value, script: &str) -> Value {
    assert!(world.host().try_exec(lab, script).is_err(), "nothing stopped {script}");
    let stopped = world.api.wait_for(lab, "error_code", "STORAGE_LIMIT_EXCEEDED");
    assert_eq!(world.host().inspect(lab)["State"]["Running"], false);
    stopped
}

#[test]
fn a_memory_hog_is_killed_a_fork_storm_stops_and_cpu_is_capped() {
    let world = World::new(&[("small", "memory_mb: 48, pids: 40, cpus: 0.2")]);
    let (api, host) = (&world.api, world.host());
    let lab = api.create("s", "small");
    assert!(
        host.try_exec(&lab, "exec tail /dev/zero")
            .unwrap_err()
            .to_string()
            .contains("exit status: 137")
    );
    api.wait_for_event(&lab, "oom_kill");
    assert_eq!(api.events(&lab)[3]["detail"]["limit"], "lab");
    assert_eq!(api.act(&lab, "probe").expect(200)["health"], "healthy");

    host.docker(&[
        "exec",
        "--detach",
        text(&lab["container_id"]),
        "sh",
        "-c",
        "while :; do :; done",
    ]);
    let periods = |name: &str| -> u32 {
        let stat = cgroup(&world, &lab, "cpu", "cpu.stat");
        stat.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    };
    let before = periods("nr_throttled");
    until("the busy loop to be throttled", || periods("nr_throttled"), |now| *now > before + 10);

    let storm = host
        .try_exec(&lab, "for n in $(seq 500); do sleep 600 >/dev/null 2>&1 & done")
        .unwrap_err();
    assert!(storm.to_string().contains("can't fork"), "{storm}");
    let processes = host.docker(&["top", text(&lab["container_id"])]).lines().count() - 1;
    assert!((30..=40).contains(&processes), "{processes}");
}

#[test]
fn a_flood_of_connections_holds_a_bounded_part_of_the_hosts_table() {
    let world = World::new(&[]);
    let (api, host) = (&world.api, world.host());
    let (lab, classmate) = (api.create("s", "lab"), api.create("classmate", "lab"));
    let service = |lab, port| format!("{}:{port}", gateway_of(lab)).parse().unwrap();
    let held = || -> usize {
        let count =
            format!("grep -c 'src={} ' /proc/net/nf_conntrack || true", text(&lab["internal_ip"]));
        host.machine.sh(&count).parse().unwrap()
    };
    let (network, resolver, proxy) =
        (host.lab_network(&lab), service(&lab, 53), service(&lab, 3128));

    // Closed connections linger in the table, and the kernel's own count leaves them out.
    let (mut opened, mut most) = (0, 0);
    let churn = || {
        let open = |_: &_| TcpStream::connect_timeout(&proxy, Duration::from_millis(5)).is_ok();
        opened += network.enter(|| (0..500).filter(open).count());
        most = most.max(held());
        opened
    };
    until("more connections than the bound", churn, |opened| *opened > 6000);
    let mut rounds_when_full = 0;
    let flood = || {
        (0..500).for_each(|_| send_udp(&network, None, resolver, b"", 64));
        let now = held();
        most = most.max(now);
        rounds_when_full += usize::from(now >= 2400);
        rounds_when_full
    };
    until("the flood to meet the bound", flood, |rounds| *rounds > 20);
    assert!(most <= 5000, "{most}");
    assert!(connects(&host.lab_network(&classmate), None, service(&classmate, 3128)));
    assert_eq!(api.act(&lab, "probe").expect(200)["health"], "healthy");
}

#[test]
fn on_ext4_a_watchdog_warns_and_then_stops_a_disk_filler_and_keeps_it() {
    // The watchdog measures a lab when the disk has grown, which another test's deletions would hide.
    let world = World::with(Daemon::Ext4, &[("small", "image: with-volume, storage_mb: 100")]);
    let (api, host) = (&world.api, world.host());
    host.import_with_volume();
    let (lab, modest) = (api.create("filler", "small"), api.create("modest", "small"));
    assert_eq!(lab["storage_enforcement"], "watchdog");
    host.exec(&modest, "truncate -s 50G /sparse");

    // Half in the writable layer and half in the volume.
    host.exec(&lab, "head -c 45000000 /dev/urandom | tee /layer >/data/volume");
    api.wait_for_event(&lab, "storage_warning");
    assert_eq!(api.read(&lab)["status"], "running");
    fill_until_stopped(&world, &lab, &format!("{FILL} >/more"));
    assert_eq!(api.event_types(&lab)[3..], ["storage_warning", "error"]);

    // It may come back over its limit, so that its student can delete something, and not to grow.
    api.act(&lab, "resume").expect(200);
    assert_eq!(host.exec(&lab, "wc -c </data/volume"), "45000000");
    fill_until_stopped(&world, &lab, &format!("{FILL} >>/more"));

    let hider = api.create("hider", "small");
    fill_until_stopped(&world, &hider, &format!("exec 3>/hidden; rm /hidden; {FILL} >&3"));
    let hoarder = api.create("hoarder", "small");
    let stopped = fill_until_stopped(&world, &hoarder, "cd /tmp; seq 7000 | xargs touch; sleep 90");
    assert!(
        text(&stopped["error_reason"]).contains("its 100 MB of storage allow 6400"),
        "{stopped}"
    );
    assert_eq!(api.event_types(&modest).len(), 3);
}

#[test]
fn on_btrfs_a_quota_stops_a_disk_filler_and_the_watchdog_covers_volumes_and_the_host() {
    let templates = [
        ("small", "storage_mb: 80"),
        ("volume", "image: with-volume, storage_mb: 80"),
        ("huge", "storage_mb: 100000"),
    ];
    let world = World::with(Daemon::Btrfs, &templates);
    let (api, host) = (&world.api, world.host());
    let lab = api.create("filler", "small");
    assert_eq!(lab["storage_enforcement"], "quota");
    let full = host.try_exec(&lab, "head -c 500000000 /dev/urandom >/fill").unwrap_err();
    assert!(
        full.to_string().contains("uota exceeded") || full.to_string().contains("I/O error"),
        "{full}"
    );
    assert!(host.exec(&lab, "wc -c </fill").parse::<u32>().unwrap() <= 80 << 20);
    assert_eq!(api.act(&lab, "probe").expect(200)["health"], "healthy");

    host.import_with_volume();
    let with_volume = api.create("volume", "volume");
    assert_eq!(with_volume["storage_enforcement"], "watchdog");
    fill_until_stopped(&world, &with_volume, &format!("{FILL} >/data/fill"));

    // Limits may add up to more than the disk. Then the lab that keeps growing is the one to stop.
    let huge = api.create("huge", "huge");
    let free = host
        .machine
        .sh(&format!("df -m --output=avail {} | tail -n 1", host.file("docker").display()));
    host.reconfigure_agent(&[(
        "ROOTNODE_MIN_FREE_DISK_MB",
        &(free.parse::<u32>().unwrap() - 50).to_string(),
    )]);
    let stopped = fill_until_stopped(&world, &huge, &format!("{FILL} >/fill"));
    assert!(text(&stopped["error_reason"]).contains("nearly full"));
    assert_eq!(api.read(&lab)["status"], "running");
    // Other processes' unwritten pages count as used too, so that stop may have come early.
    host.machine.sh(&format!("fallocate -l 200M {}", host.file("docker/ballast").display()));
    let refused =
        until("the host to refuse", || api.send("GET", "/health", ""), |reply| reply.status == 503);
    assert!(text(&refused.body["detail"]).contains("MB free"));
}
