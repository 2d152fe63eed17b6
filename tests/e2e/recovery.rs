//! Restarts, partitions, lost state and restored databases take no lab from its student.

use std::fs;

use rootnode_tests::{
    api::{items, text},
    image,
    wait::until,
    world::{DATABASE, World},
};
use serde_json::{Value, json};

use crate::{
    containment::gateway_of,
    invariants::{assert_legal_history, objects_of, wait_for_agreement},
    packets::{Target, connects},
};

fn started_at(world: &World, lab: &Value) -> Value {
    let state = world.host().inspect(lab)["State"].take();
    json!([state["Running"], state["StartedAt"]])
}

/// A new lab comes and goes, so the server and the agent have compared notes since.
fn catch_up(world: &World) {
    world.api.wait_until_healthy();
    world.api.destroy(&world.api.create("passer-by", "lab")).expect(200);
}

#[test]
fn restarts_and_a_partition_disturb_no_lab() {
    let world = World::new(&[("brief", "teardown_budget: 500ms")]);
    let (api, host) = (&world.api, world.host());
    let (lab, leaving) = (api.create("stays", "lab"), api.create("leaves", "brief"));
    let before = started_at(&world, &lab);
    world.platform.start_server();
    catch_up(&world);
    host.start_agent();
    catch_up(&world);
    host.start_docker();
    catch_up(&world);
    world.platform.crash_postgres();
    api.send("GET", "/health", "").problem(503, "DATABASE_UNAVAILABLE");
    world.platform.start_postgres();
    catch_up(&world);

    world.partition(true);
    let waiting = std::thread::scope(|scope| {
        let create = scope.spawn(|| api.try_create("waits", "lab"));
        assert_eq!(api.destroy(&leaving).expect(202)["code"], "TEARDOWN_PENDING");
        create.join().unwrap().problem(504, "HOST_UNREACHABLE")
    });
    assert_eq!(api.get("/hosts")[0]["reachable"], false);
    api.try_create("too late", "lab").problem(503, "NO_HOST_AVAILABLE");
    assert_eq!(
        (&api.read(&lab)["status"], &api.read(&leaving)["status"]),
        (&json!("running"), &json!("destroying"))
    );
    world.partition(false);
    api.wait_for(&leaving, "status", "destroyed");
    api.wait_for(&waiting, "status", "running");

    assert_eq!((started_at(&world, &lab), api.event_types(&lab).len()), (before, 3));
    wait_for_agreement(&world, "the partition");
}

#[test]
fn a_restarted_server_trusts_no_stale_row_and_touches_nothing_foreign() {
    let world = World::new(&[]);
    let (api, host) = (&world.api, world.host());
    let lab = api.create("s", "lab");
    world.platform.kill_server();
    host.docker(&["kill", text(&lab["container_id"])]);
    let run = |name: &str, installation: &str| {
        let labels = [
            format!("--label=rootnode.installation={installation}"),
            format!("--label=rootnode.lab={name}"),
            "--label=rootnode.subnet=10.213.9.0/29".into(),
        ];
        let name = format!("--name=rootnode-lab-{name}");
        host.docker(&[
            "run",
            "--detach",
            "--network=none",
            &name,
            &labels[0],
            &labels[1],
            &labels[2],
            image::NAME,
        ])
    };
    let foreign = run("notourslab1", "another");
    run("madebyhand1", "rootnode");
    host.start_agent();
    world.platform.start_server();

    api.wait_for(&lab, "error_code", "CONTAINER_EXITED");
    let orphans = until("the orphan", || items(api.get("/orphans")), |orphans| !orphans.is_empty());
    assert_eq!(
        Value::from_iter(orphans.iter().map(|orphan| orphan["lab_id"].clone())),
        json!(["madebyhand1"])
    );
    api.send("DELETE", "/orphans/host-1/notourslab1", "").problem(404, "NOT_FOUND");
    api.send("DELETE", "/orphans/host-1/madebyhand1", "").expect(202);
    until("its removal", || api.get("/orphans"), |orphans| *orphans == json!([]));
    assert_eq!(host.docker(&["ps", "--quiet", "--no-trunc"]), foreign);
}

#[test]
fn an_agent_that_lost_its_state_removes_and_replaces_no_lab() {
    let world = World::new(&[]);
    let (api, host) = (&world.api, world.host());
    let [running, suspended, dead, gone] =
        ["running", "suspended", "dead", "gone"].map(|s| api.create(s, "lab"));
    api.act(&suspended, "suspend").expect(200);
    let before = started_at(&world, &running);
    host.kill_agent();
    fs::remove_dir_all(host.file("state")).unwrap();
    host.docker(&["kill", text(&dead["container_id"])]);
    host.docker(&["rm", "--force", text(&gone["container_id"])]);
    host.machine.sh("nft delete table inet rootnode");
    host.start_agent();

    api.wait_for(&dead, "error_code", "CONTAINER_EXITED");
    api.wait_for(&gone, "error_code", "LAB_LOST");
    catch_up(&world);
    wait_for_agreement(&world, "the loss of the ledger");
    assert_eq!((started_at(&world, &running), api.event_types(&running).len()), (before, 3));
    for lab in [&suspended, &dead] {
        assert_eq!(api.act(lab, "resume").expect(200)["container_id"], lab["container_id"]);
    }
}

#[test]
fn an_empty_or_older_database_removes_no_lab() {
    let world = World::new(&[]);
    let (api, host, platform) = (&world.api, world.host(), &world.platform);
    let swap = |statements: &[&str]| {
        platform.kill_server();
        statements
            .iter()
            .for_each(|sql| drop(platform.sql_in("postgres", &sql.replace("LIVE", DATABASE))));
        platform.start_server().wait_until_healthy();
    };
    let [same, changed, destroyed] =
        ["same", "changed", "destroyed"].map(|student| api.create(student, "lab"));
    swap(&["CREATE DATABASE backup TEMPLATE LIVE"]);
    api.act(&changed, "suspend").expect(200);
    api.act(&changed, "resume").expect(200);
    api.destroy(&destroyed).expect(200);
    let newer = api.create("newer", "lab");
    let state = || [&same, &changed, &newer].map(|lab| started_at(&world, lab));
    let before = state();
    let orphans = |count| {
        until("the orphans", || items(api.get("/orphans")), |orphans| orphans.len() == count)
    };

    swap(&["DROP DATABASE LIVE WITH (FORCE)", "CREATE DATABASE LIVE"]);
    assert!(orphans(3).iter().all(|orphan| orphan["running"] == true));
    assert_eq!(api.get("/hosts")[0]["labs"], 3);
    catch_up(&world);

    swap(&["DROP DATABASE LIVE WITH (FORCE)", "ALTER DATABASE backup RENAME TO LIVE"]);
    api.wait_for(&changed, "error_code", "LAB_ORPHANED");
    api.wait_for(&destroyed, "error_code", "LAB_LOST");
    assert_eq!(api.read(&same)["status"], "running");
    api.destroy(&changed).expect(200);
    catch_up(&world);
    assert_eq!(state(), before);

    for orphan in orphans(2) {
        api.send("DELETE", &format!("/orphans/host-1/{}", text(&orphan["lab_id"])), "").expect(202);
    }
    orphans(0);
    assert_eq!(host.objects(), objects_of(&same));
    assert_legal_history(&world);
}

#[test]
fn after_a_reboot_no_lab_runs_unfiltered_and_resume_brings_each_back() {
    let mut world = World::new(&[]);
    let [running, suspended] =
        ["running", "suspended"].map(|student| world.api.create(student, "lab"));
    for lab in [&running, &suspended] {
        world.host().exec(lab, "echo mine >/data/note");
    }
    world.api.act(&suspended, "suspend").expect(200);
    world.power_cycle_host();
    let (api, host) = (&world.api, world.host());
    assert_eq!(host.table(), "");

    // The agent comes up first, and must not take Docker's absence for an empty host.
    host.start_agent();
    until(
        "the problem",
        || api.get("/hosts"),
        |hosts| hosts[0]["problem"].as_str().is_some_and(|p| p.contains("Docker")),
    );
    assert_eq!(api.read(&running)["status"], "running");
    host.kill_agent();
    host.machine.sh("nft flush ruleset");
    host.start_docker();
    assert_eq!(host.docker(&["ps", "--quiet"]), "");
    host.start_proxy();
    host.start_agent();

    api.wait_for(&running, "error_code", "CONTAINER_EXITED");
    let _target = Target::new(&host.machine.network);
    for lab in [&running, &suspended] {
        assert_eq!(api.act(lab, "resume").expect(200)["internal_ip"], lab["internal_ip"]);
        assert_eq!(host.exec(lab, "cat /data/note"), "mine");
        let port = format!("{}:{}", gateway_of(lab), Target::PORT).parse().unwrap();
        assert!(
            connects(&host.machine.network, None, port)
                && !connects(&host.lab_network(lab), None, port)
        );
    }
    wait_for_agreement(&world, "the reboot");
}

#[test]
fn a_lab_whose_network_docker_refused_leaves_no_bridge_or_container() {
    let world = World::new(&[]);
    let seams = crate::faults::interpose(&world);
    seams.arm("POST */networks/create", crate::faults::Fault::FailBefore);
    let refused = world.api.try_create("s", "lab");
    assert_eq!(refused.body["code"], "START_FAILED");
    wait_for_agreement(&world, "the refusal");
    assert_eq!(world.host().objects().first(), None);
}
