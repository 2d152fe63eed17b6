//! The main job: a lab comes into being, and goes away whole.

use std::collections::BTreeSet;

use rootnode_tests::{
    api::{Api, items, path, text},
    image,
    wait::{until, until_ok},
    world::{Daemon, LAN, LabHost, PLATFORM, Visitor, World, converse, policy},
};
use serde_json::{Value, json};

use crate::{invariants::objects_of, packets::connects};

const WITH_VOLUME: (&str, &str) = ("volume", "image: with-volume");

fn lab_page(host: &LabHost, environment: &Value) -> Api {
    let url = format!("http://{}", text(&environment["internal_ip"]));
    Api::new(&url, "", Some(host.machine.network.clone()))
}

fn round_trip(api: &Api, host: &LabHost) {
    host.import_with_volume();
    let lab = api.with("X-Actor", "instructor:7").create("student 1", "volume");
    assert_eq!((&lab["status"], &lab["health"]), (&json!("running"), &json!("healthy")));
    assert_eq!(lab["lab_host_id"], host.id);
    assert_eq!(lab["network_subnet"], format!("{}.0.0/29", host.pool));
    assert_eq!(text(&lab["routing_token"]).len(), 43);
    assert_eq!(api.read(&lab), lab);
    assert_eq!(api.get("/environments?student_id=student%201"), json!([lab]));
    assert_eq!(lab_page(host, &lab).get("/api/health")["api"], "ok");

    let container = host.inspect(&lab);
    assert_eq!(container["State"]["Running"], true);
    let network = &container["NetworkSettings"]["Networks"][text(&lab["network_name"])];
    assert_eq!(
        (&network["NetworkID"], &network["IPAddress"]),
        (&lab["network_id"], &lab["internal_ip"])
    );
    let mut expected = objects_of(&lab);
    expected.insert(format!("volume-{}", text(&container["Mounts"][0]["Name"])));
    assert_eq!(host.objects(), expected);

    assert_eq!(api.destroy(&lab).expect(200)["status"], "destroyed");
    assert_eq!(host.objects(), BTreeSet::new());
    let step = |event: &Value| json!([event["event_type"], event["actor"], event["detail"]["to"]]);
    assert_eq!(
        Value::from_iter(api.events(&lab).iter().map(step)),
        json!([
            ["provision_requested", "instructor:7", "requested"],
            ["provisioned", "system", "provisioning"],
            ["started", "system", "running"],
            ["destroy_requested", "system", "destroying"],
            ["destroyed", "system", "destroyed"],
        ])
    );
    assert_eq!(api.get("/environments"), json!([]));
    assert_eq!(
        api.get("/environments?include_destroyed=true").as_array().unwrap().last(),
        Some(&api.read(&lab))
    );
}

#[test]
fn a_lab_comes_and_goes_on_either_of_two_hosts_that_cannot_reach_the_platform() {
    let mut world = World::new(&[WITH_VOLUME]);
    let _port = world
        .platform
        .machine
        .network
        .enter(|| std::net::TcpListener::bind("0.0.0.0:9000").unwrap());
    let platform = format!("{PLATFORM}:9000").parse().unwrap();
    assert!(connects(&world.platform.machine.network, None, platform));
    assert!(!connects(&world.host().machine.network, None, platform));
    round_trip(&world.api, world.host());

    world.platform.sql("UPDATE lab_hosts SET enabled = false");
    world.grow_to(2);
    round_trip(&world.api, &world.hosts[1]);
}

#[test]
fn migrating_twice_changes_nothing() {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    let load = || world.platform.sql("SELECT labs FROM host_load");
    until("the host's load to be merged", load, |rows| rows == "1");
    let dump = || {
        world.platform.kill_server();
        world.platform.sql("TRUNCATE host_status; UPDATE environments SET outage = '0'");
        world.platform.dump()
    };
    let before = dump();
    assert!(
        before.contains(text(&lab["routing_token"]))
            && before.contains("idx_env_events_environment")
    );
    world.platform.start_server().wait_until_healthy();
    assert_eq!(dump(), before);
}

#[test]
fn a_reset_keeps_the_id_and_token_and_nothing_else() {
    let world = World::new(&[]);
    let (api, host) = (&world.api, world.host());
    let before = api.create("s", "lab");
    lab_page(host, &before).send("POST", "/api/progress", "level 3").expect(204);
    assert_eq!(host.exec(&before, "cat /data/progress.db"), "level 3");

    let after = api.act(&before, "reset").expect(200);
    for same in ["environment_id", "routing_token", "status", "created_at"] {
        assert_eq!(before[same], after[same], "{same}");
    }
    for new in ["container_id", "network_id", "internal_ip"] {
        assert_ne!(before[new], after[new], "{new}");
    }
    assert_eq!(host.exec(&after, "ls /data"), "");
    until("the old lab to go", || host.objects(), |objects| *objects == objects_of(&after));
    assert_eq!(api.event_types(&after)[3..], ["reset", "started"]);
}

#[test]
fn a_suspended_lab_keeps_its_files_address_and_chain() {
    let world = World::new(&[]);
    let (api, host) = (&world.api, world.host());
    let lab = api.create("s", "lab");
    host.exec(&lab, "echo mine >/data/note");

    let suspended = api.act(&lab, "suspend").expect(200);
    assert_eq!((&suspended["status"], &suspended["health"]), (&json!("suspended"), &Value::Null));
    assert_eq!(host.inspect(&lab)["State"]["Running"], false);
    assert_eq!(host.objects(), objects_of(&lab));

    let resumed = api.act(&lab, "resume").expect(200);
    for same in ["status", "container_id", "network_id", "internal_ip"] {
        assert_eq!(lab[same], resumed[same], "{same}");
    }
    assert_eq!(host.exec(&lab, "cat /data/note"), "mine");
    assert_eq!(api.event_types(&lab)[3..], ["suspend", "resume", "started"]);
}

#[test]
fn a_failed_start_says_why_and_leaves_nothing() {
    let absent = format!("image: '{LAN}:5000/absent:1'");
    let world = World::new(&[
        ("crashes", "image: with-volume, env: { BOOT_DELAY_MS: 2000, BOOT_EXIT_CODE: 7 }"),
        ("slow", "image: with-volume, startup_budget: 10s, env: { BOOT_DELAY_MS: 600000 }"),
        ("absent", &absent),
        ("no-runtime", "runtime: absent"),
    ]);
    let (api, host) = (&world.api, world.host());
    host.import_with_volume();
    for (template, status, code, cause) in [
        (
            "crashes",
            502,
            "CONTAINER_EXITED",
            "code 7; its log ends:\nstand-in lab: booting\nstand-in lab: the cluster",
        ),
        (
            "slow",
            504,
            "STARTUP_BUDGET_EXCEEDED",
            "not ready within 10s: port 80: connection refused",
        ),
        ("absent", 502, "IMAGE_UNAVAILABLE", "absent:1 is not on this host"),
        ("no-runtime", 502, "START_FAILED", "runtime"),
    ] {
        let problem = std::thread::scope(|scope| {
            let create = scope.spawn(|| api.try_create(template, template));
            if template == "slow" {
                until("all five objects", || host.objects(), |objects| objects.len() == 5);
            }
            create.join().unwrap().problem(status, code)
        });
        assert!(text(&problem["detail"]).contains(cause), "{problem:#}");
        assert_eq!(host.objects(), BTreeSet::new());
        let failed = api.read(&problem);
        assert_eq!((&failed["status"], &failed["error_code"]), (&json!("error"), &json!(code)));
        assert!(text(&failed["error_reason"]).contains(cause) && failed["container_id"].is_null());
        assert_eq!(api.destroy(&failed).expect(200)["status"], "destroyed");
    }
}

#[test]
fn a_missing_image_is_pulled() {
    let remote = format!("{LAN}:5000/lab:1");
    let world = World::new(&[("remote", &format!("image: '{remote}'"))]);
    crate::registry::publish(&world);
    world.host().docker(&["rmi", image::NAME]);
    assert_eq!(world.api.create("s", "remote")["image_ref"], remote);
}

#[test]
fn the_container_gets_the_templates_limits_and_no_more() {
    let world = World::new(&[
        ("sized", "cpus: 0.5, memory_mb: 64, pids: 77"),
        ("root", "privileged: true"),
    ]);
    let (api, host) = (&world.api, world.host());
    let lab = api.create("s", "sized");
    assert_eq!(
        json!([lab["cpu_limit"], lab["mem_limit_mb"], lab["pids_limit"]]),
        json!([0.5, 64, 77])
    );
    let config = &host.inspect(&lab)["HostConfig"];
    for (key, value) in [
        ("NanoCpus", json!(500_000_000)),
        ("Memory", json!(64 << 20)),
        ("MemorySwap", json!(64 << 20)),
        ("PidsLimit", json!(77)),
        ("Privileged", json!(false)),
        ("Dns", json!(["10.213.0.1"])),
    ] {
        assert_eq!(config[key], value, "{key}");
    }
    assert_eq!(config["RestartPolicy"]["Name"], "no");
    assert_eq!(config["LogConfig"]["Config"]["max-size"], "5m");
    assert_eq!(host.docker(&["port", text(&lab["container_id"])]), "");
    assert_eq!(
        host.exec(&lab, "echo $HTTP_PROXY $HTTPS_PROXY"),
        "http://10.213.0.1:3128 http://10.213.0.1:3128"
    );

    // Not every machine can start a privileged container, so this looks at it before its start.
    let docker = crate::faults::interpose(&world);
    let held = docker.arm("POST */start", crate::faults::Fault::HoldBefore);
    api.no_wait().try_create("root", "root").expect(202);
    held.wait_until_fired();
    let created = host.docker(&["ps", "--latest", "--quiet"]);
    assert_eq!(host.docker(&["inspect", "--format={{.HostConfig.Privileged}}", &created]), "true");
}

#[test]
fn the_stand_in_has_a_working_shell() {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    assert!(text(&lab_page(world.host(), &lab).get("/")).contains(r#"href="/assets/lab.css""#));
    let direct = Visitor::new(world.host().machine.network.clone(), text(&lab["internal_ip"]), 80);
    converse(&mut direct.websocket("/shell-ws").unwrap(), "echo $((6 * 7)):$(id -u)", "42:0");
}

#[test]
fn a_container_started_by_hand_on_a_stock_docker_is_unaffected() {
    let world = World::with(Daemon::Stock, &[]);
    let host = world.host();
    let own = host.docker(&["run", "--detach", "--publish=7554:80", image::NAME]);
    let _lan = world.outside.network.enter(|| std::net::TcpListener::bind("0.0.0.0:9000").unwrap());
    let published =
        Api::new(&format!("http://{}:7554", host.address), "", Some(world.outside.network.clone()));
    let state = || {
        until_ok("its published port", || published.try_send("GET", "/api/health", ""));
        host.docker(&["exec", &own, "nc", "-w5", LAN, "9000", "-e", "true"]);
        host.docker(&["inspect", "--format={{.State.StartedAt}}", &own])
    };
    let others_rules = || host.machine.sh("iptables -S; iptables -t nat -S");
    let (started, rules) = (state(), others_rules());

    let lab = world.api.create("s", "lab");
    assert_eq!(state(), started);
    let gateway = format!("{}.0.1", host.pool);
    assert!(!connects(&host.lab_network(&lab), None, format!("{gateway}:7554").parse().unwrap()));
    host.start_agent();
    world.api.destroy(&lab).expect(200);
    assert_eq!((state(), others_rules()), (started, rules));
}

#[test]
fn the_policy_reloads_and_a_bad_edit_keeps_the_last_good_one() {
    let world = World::new(&[]);
    let api = &world.api;
    world.apply_policy(&policy(&[("small", "memory_mb: 32")]));
    let lab = api.create("s", "small");
    assert_eq!(lab["mem_limit_mb"], 32);

    world.write_policy(&policy(&[("small", "memory_mb: plenty")]));
    let health =
        until("the complaint", || api.get("/health"), |health| health["status"] == "degraded");
    let complaint = text(&health["policy_error"]);
    assert!(
        complaint.contains("templates.small.memory_mb") && complaint.contains("line 5"),
        "{complaint}"
    );
    assert_eq!(api.create("t", "small")["mem_limit_mb"], 32);

    world.write_policy(&policy(&[("small", "memory_mb: 48")]));
    api.wait_until_healthy();
    assert_eq!(api.act(&lab, "reset").expect(200)["mem_limit_mb"], 48);
    assert_eq!(items(api.get(&path(&lab, "/events?after=0&limit=2"))).len(), 2);
}
