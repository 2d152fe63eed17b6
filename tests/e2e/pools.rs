//! Warm pools, and what happens when room runs out.

use std::collections::BTreeSet;

use nix::sys::signal::{Signal, kill};
use rootnode_tests::{
    api::{at_once, items, text},
    wait::until,
    world::{DATABASE, World, policy},
};
use serde_json::{Value, json};

use crate::{
    faults::{self, Fault},
    invariants::{assert_legal_history, objects_of, wait_for_agreement},
    sample,
};

fn pool(world: &World, template: &str) -> Value {
    items(world.api.get("/pools"))
        .into_iter()
        .find(|pool| pool["template"] == template)
        .unwrap_or_default()
}

/// Waits until this many are ready, and returns their containers' names, oldest first.
pub fn warm_labs(world: &World, template: &str, count: usize) -> Vec<String> {
    // Step by step, since a large pool takes longer than one wait may.
    for step in (0..count).step_by(20) {
        until(
            "the pool to grow",
            || pool(world, template),
            |pool| pool["ready"].as_u64() >= Some(step as u64),
        );
    }
    until(
        "the pool to fill",
        || pool(world, template),
        |pool| pool["ready"] == count && pool["starting"] == 0,
    );
    let names = world.platform.sql(&format!(
        "SELECT 'rootnode-lab-' || lab_id FROM labs
         WHERE environment_id IS NULL AND goal = 'running' AND template = '{template}' ORDER BY created_at"
    ));
    names.lines().map(String::from).collect()
}

fn a_class_arrives(students: usize, warm: usize) {
    let world = World::new(&[("warm", &format!("warm: {warm}"))]);
    let servers = [world.api.clone(), world.platform.start_server_on(7081)];
    let waiting: BTreeSet<_> = warm_labs(&world, "warm", warm).into_iter().collect();
    let replies =
        at_once(students, |number| servers[number % 2].try_create(&number.to_string(), "warm"));
    let labs: Vec<_> = replies.into_iter().map(|reply| reply.expect(201)).collect();
    let given: BTreeSet<_> =
        labs.iter().map(|lab| text(&lab["container_name"]).to_owned()).collect();
    assert!(given.len() == students && given.is_superset(&waiting));
    assert_eq!(world.api.event_types(&labs[0]), ["provision_requested", "provisioned", "started"]);
    let running = world.host().docker(&["ps", "--format={{.Names}}"]);
    assert!(given.iter().all(|name| running.contains(name)));
    assert_legal_history(&world);
}

#[test]
fn a_class_that_arrives_at_once_gets_a_warm_lab_each() {
    let students = if sample::soak() { 200 } else { 30 };
    a_class_arrives(students, students);
}

#[test]
fn a_class_larger_than_the_pool_queues_and_all_succeed() {
    let students = if sample::soak() { 200 } else { 32 };
    a_class_arrives(students, students / 4);
}

#[test]
fn a_claim_waits_for_no_host_and_a_used_lab_is_never_handed_on() {
    let world = World::new(&[("warm", "warm: 2")]);
    let (api, host, platform) = (&world.api, world.host(), &world.platform);
    let waiting = warm_labs(&world, "warm", 2);
    let agent = host.machine.service_pid("agent");
    kill(agent, Signal::SIGSTOP).unwrap();
    let first = api.create("s", "warm");
    let second = api.act(&first, "reset").expect(200);
    kill(agent, Signal::SIGCONT).unwrap();
    assert_eq!(json!([first["container_name"], second["container_name"]]), json!(waiting));
    assert_eq!(api.event_types(&first)[3..], ["reset", "started"]);
    api.destroy(&first).expect(200);

    // A backup in which both labs are still warm is restored after a student has had one.
    let waiting = warm_labs(&world, "warm", 2);
    platform.kill_server();
    platform.sql_in("postgres", &format!("CREATE DATABASE backup TEMPLATE {DATABASE}"));
    let before = world.connections();
    platform.start_server();
    until("the comparison", || world.connections(), |now| *now > before);
    let used = api.create("earlier", "warm");
    assert_eq!(used["container_name"], waiting[0]);
    wait_for_agreement(&world, "the claim");
    platform.kill_server();
    kill(agent, Signal::SIGSTOP).unwrap();
    platform.sql_in("postgres", &format!("DROP DATABASE {DATABASE} WITH (FORCE)"));
    platform.sql_in("postgres", &format!("ALTER DATABASE backup RENAME TO {DATABASE}"));
    platform.sql("UPDATE host_status SET up_at = now()");
    platform.start_server();
    let hasty = api.no_wait().try_create("before the comparison", "warm");
    assert!(hasty.body["container_name"].is_null(), "{hasty:?}");
    kill(agent, Signal::SIGCONT).unwrap();
    api.wait_until_healthy();
    assert_ne!(api.create("after it", "warm")["container_name"], used["container_name"]);
    let orphans = items(api.get("/orphans"));
    assert!(
        orphans.iter().any(|orphan| waiting[0].ends_with(text(&orphan["lab_id"]))),
        "{orphans:?}"
    );
    assert_eq!(host.inspect(&used)["State"]["Running"], true);
}

#[test]
fn a_warm_lab_that_is_found_dead_before_its_first_use_is_replaced() {
    let world = World::new(&[("warm", "warm: 1")]);
    let (api, host) = (&world.api, world.host());
    let dead = warm_labs(&world, "warm", 1).remove(0);
    let agent = host.machine.service_pid("agent");
    kill(agent, Signal::SIGSTOP).unwrap();
    let lab = api.create("s", "warm");
    host.docker(&["kill", &dead]);
    // So that the agent's first word on the claim comes after it has looked.
    host.start_agent();
    api.wait_for_event(&lab, "replaced");
    let replacement = api.wait_for(&lab, "status", "running");
    assert!(lab["container_name"] == dead && replacement["container_name"] != dead);
    wait_for_agreement(&world, "the replacement");

    // One that dies later is the student's, and is reported.
    warm_labs(&world, "warm", 1);
    let lab = api.create("t", "warm");
    wait_for_agreement(&world, "the claim");
    host.docker(&["kill", text(&lab["container_id"])]);
    api.wait_for(&lab, "error_code", "CONTAINER_EXITED");
    assert_legal_history(&world);
}

#[test]
fn a_pool_follows_its_template_drops_the_unhealthy_and_backs_off() {
    let world = World::new(&[("warm", "warm: 2, probe_interval: 200ms")]);
    let host = world.host();
    let first = warm_labs(&world, "warm", 2);
    host.docker(&["exec", &first[0], "touch", "/tmp/cluster-down"]);
    until("the sick lab to go", || warm_labs(&world, "warm", 2), |now| now[0] == first[1]);

    world.write_policy(&policy(&[("warm", "warm: 3, env: { EDITION: 2 }")]));
    let second = warm_labs(&world, "warm", 3);
    assert!(
        second.iter().all(|name| host.docker(&["exec", name, "sh", "-c", "echo $EDITION"]) == "2")
    );
    world.write_policy(&policy(&[("warm", "warm: 1, env: { EDITION: 2 }")]));
    assert_eq!(warm_labs(&world, "warm", 1), second[..1]);

    world.write_policy(&policy(&[("warm", "warm: 2, env: { BOOT_EXIT_CODE: 9 }")]));
    let failing =
        until("failures", || pool(&world, "warm"), |pool| pool["failures"].as_u64() >= Some(3));
    assert!(text(&failing["last_error"]).contains("code 9") && failing["retry_at"].is_string());
    let tries = "SELECT count(*) - (SELECT failures FROM pool_failures) FROM labs WHERE spec::text LIKE '%BOOT_EXIT%'";
    assert!(["0", "1"].contains(&&*world.platform.sql(tries)));
    world.write_policy(&policy(&[("warm", "warm: 1")]));
    warm_labs(&world, "warm", 1);
    assert_eq!(pool(&world, "warm")["failures"], 0);

    world.write_policy(&policy(&[]));
    until("the pool to go with its template", || host.objects(), BTreeSet::is_empty);
}

#[test]
fn a_full_fleet_takes_warm_labs_room_then_refuses_and_still_resets() {
    let world = World::new(&[
        ("small", "reserve_memory_mb: 100"),
        ("large", "reserve_memory_mb: 200"),
        ("busy", "reserve_memory_mb: 0, reserve_cpus: 0.6"),
    ]);
    let (api, host, seams) = (&world.api, world.host(), faults::interpose(&world));
    world.platform.sql("UPDATE lab_hosts SET memory_mb = 300, cpus = 1, max_labs = 4");
    let sizes =
        [("large", "reserve_memory_mb: 200"), ("busy", "reserve_memory_mb: 0, reserve_cpus: 0.6")];
    world.write_policy(&policy(&[
        sizes[0],
        sizes[1],
        ("small", "reserve_memory_mb: 100, warm: 5"),
    ]));
    warm_labs(&world, "small", 3);
    assert_eq!(
        (pool(&world, "small")["room"].take(), pool(&world, "large")["room"].take()),
        (json!(3), json!(1))
    );

    let servers = [api.clone(), world.platform.start_server_on(7081)];
    let mut replies =
        at_once(10, |number| servers[number % 2].try_create(&number.to_string(), "large"));
    replies.sort_by_key(|reply| reply.status);
    let large = replies.remove(0).expect(201);
    for refused in replies {
        assert!(refused.headers.contains_key("retry-after"));
        assert!(
            text(&refused.problem(503, "FLEET_FULL")["detail"]).contains("host-1 is out of memory")
        );
    }
    assert_eq!(world.platform.sql("SELECT count(*) FROM environments"), "1");
    let small = api.create("small", "small");

    // The old lab goes first, and nobody else gets its place meanwhile.
    let removal = seams.arm("DELETE */networks/*", Fault::HoldBefore);
    api.no_wait().act(&large, "reset").expect(202);
    removal.wait_until_fired();
    api.try_create("latecomer", "small").problem(503, "FLEET_FULL");
    assert_eq!(
        host.docker(&["ps", "--all", "--format={{.Names}}"]),
        text(&small["container_name"])
    );
    removal.release();
    let large = api.wait_for(&large, "status", "running");
    assert_eq!(host.objects(), [&large, &small].into_iter().flat_map(objects_of).collect());

    api.create("busy", "busy");
    assert!(
        text(&api.try_create("x", "busy").problem(503, "FLEET_FULL")["detail"])
            .contains("out of CPU")
    );
    world.platform.sql("UPDATE lab_hosts SET memory_mb = NULL, max_labs = 3");
    assert!(
        text(&api.try_create("x", "lab").problem(503, "FLEET_FULL")["detail"])
            .contains("out of subnets")
    );
    // A lowered capacity refuses newcomers and leaves those who are there alone.
    assert_eq!(api.act(&small, "reset").expect(200)["status"], "running");
}
