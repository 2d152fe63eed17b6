//! Several hosts and several servers.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use rootnode_tests::{
    api::{Api, at_once, items, path, text},
    image,
    wait::until,
    world::{World, policy},
};
use serde_json::{Value, json};

use crate::{
    invariants::{assert_legal_history, wait_for_agreement},
    pools::warm_labs,
    registry,
};

fn host(world: &World, id: &str) -> Value {
    items(world.api.get("/hosts"))
        .into_iter()
        .find(|host| host["lab_host_id"] == id)
        .unwrap_or_default()
}

fn switch(api: &Api, id: &str, how: &str) -> rootnode_tests::api::Reply {
    api.send("POST", &format!("/hosts/{id}/{how}"), "")
}

/// Spares the test the 15 s after which a silent host counts as down.
pub fn lose_first_host(world: &World) {
    world.host().kill_agent();
    world.wait_until_host_is_missed();
    world.platform.sql(
        "UPDATE host_status SET up_at = now() - INTERVAL '1 minute' WHERE lab_host_id = 'host-1'",
    );
}

#[test]
fn killing_a_server_or_cutting_off_a_host_under_load_loses_nothing_and_stops_no_other_host() {
    let mut world = World::new(&[]);
    world.grow_to(3);
    // The first server holds every lease, so its death moves them all.
    let servers = [world.api.clone(), world.platform.start_server_on(7081)];
    let (done, acknowledged) = (AtomicBool::new(false), AtomicUsize::new(0));
    let load = |caller: usize| {
        let mut requests = Vec::new();
        for round in (0..400).take_while(|_| !done.load(Relaxed)) {
            let api = &servers[(caller + round) % 2];
            let body = json!({ "student_id": format!("{caller}-{round}") }).to_string();
            let created = api.no_wait().try_send("POST", "/environments", &body);
            let Some(lab) =
                created.ok().filter(|reply| reply.status == 202).map(|reply| reply.body)
            else {
                continue;
            };
            // Work for the host that is cut off stands, and holds up nobody.
            if lab["lab_host_id"] != "host-1" {
                let _ = api.try_send("POST", &path(&lab, "/resume"), "");
            }
            let destroyed = round % 4 != 0
                && api
                    .no_wait()
                    .try_send("DELETE", &path(&lab, ""), "")
                    .is_ok_and(|reply| reply.status == 202);
            requests.push((lab, destroyed, round % 4 == 0));
            acknowledged.fetch_add(1, Relaxed);
        }
        requests
    };
    let more = |count| {
        let before = acknowledged.load(Relaxed);
        until("more requests", || acknowledged.load(Relaxed), |now| *now >= before + count);
    };
    let requests: Vec<_> = thread::scope(|scope| {
        let callers = [0, 1].map(|caller| scope.spawn(move || load(caller)));
        more(6);
        world.platform.kill_server();
        more(6);
        world.platform.start_server();
        world.partition(true);
        world.wait_until_host_is_missed();
        done.store(true, Relaxed);
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    for lab in at_once(4, |number| servers[number % 2].create(&format!("during {number}"), "lab")) {
        assert_ne!(lab["lab_host_id"], "host-1");
    }
    world.partition(false);

    wait_for_agreement(&world, "the partition");
    assert_eq!(
        requests.iter().map(|(lab, ..)| text(&lab["lab_host_id"])).collect::<BTreeSet<_>>().len(),
        3
    );
    for (lab, destroyed, kept) in requests {
        let status = world.api.read(&lab)["status"].take();
        assert!(
            (status == "destroyed" && !kept) || (status == "running" && !destroyed),
            "{lab:#} is {status}"
        );
    }
    assert_legal_history(&world);
}

#[test]
fn draining_empties_a_host_without_ending_a_lab_and_a_removed_one_is_never_trusted_again() {
    let mut world = World::new(&[("kept", "warm: 2, keep: [/data], keep_opened_late: true")]);
    warm_labs(&world, "kept", 2);
    let (moving, finishing) =
        (world.api.create("moves", "kept"), world.api.create("finishes", "lab"));
    world.host().exec(&moving, "echo mine >/data/note");
    warm_labs(&world, "kept", 2);
    world.grow_to(2);
    let api = &world.api;

    assert_eq!(switch(api, "host-1", "disable").expect(200)["enabled"], false);
    until(
        "a pool elsewhere",
        || host(&world, "host-2"),
        |host| host["warm"]["labs"] == 2 && host["starting"] == 0,
    );
    assert_eq!(host(&world, "host-1")["labs"], 4);
    assert_eq!(switch(api, "host-1", "drain").expect(200)["draining"], true);
    until("its warm labs to go", || host(&world, "host-1"), |host| host["labs"] == 2);
    world.platform.start_server().wait_until_healthy();
    assert_eq!(api.create("new", "lab")["lab_host_id"], "host-2");
    for lab in [&moving, &finishing] {
        assert_eq!(
            (api.read(lab)["status"].take(), api.event_types(lab).len()),
            (json!("running"), 3)
        );
    }
    api.send("DELETE", "/hosts/host-1", "").problem(409, "HOST_IN_USE");
    switch(api, "host-1", "write-off").problem(409, "HOST_IN_USE");

    let moved = api.act(&moving, "reset").expect(200);
    assert_eq!(
        (text(&moved["lab_host_id"]), &*world.hosts[1].exec(&moved, "cat /data/note")),
        ("host-2", "mine")
    );
    api.destroy(&finishing).expect(200);
    until(
        "the host to be empty",
        || api.send("DELETE", "/hosts/host-1", "").status,
        |status| *status == 204,
    );
    assert_eq!(world.host().objects(), BTreeSet::new());

    // Neither the API nor the seed file, which still lists it, brings it back.
    api.send("PUT", "/hosts/host-1", r#"{"endpoint": "https://192.168.77.21:7443"}"#)
        .problem(409, "HOST_REMOVED");
    switch(api, "host-1", "enable").problem(404, "NOT_FOUND");
    let connections = || world.host().machine.sh("ss -Htn state established '( sport = :7443 )'");
    until("the platform to hang up", connections, String::is_empty);
    world.platform.start_server().wait_until_healthy();
    assert_eq!((host(&world, "host-1"), connections()), (Value::Null, String::new()));
    api.send("PUT", "/hosts/host-3", "{}").problem(400, "INVALID_REQUEST");
}

#[test]
fn a_reset_moves_a_student_off_a_silent_host_whose_work_is_later_saved_aside() {
    let mut world =
        World::new(&[("kept", "keep: [/data]"), ("slow", "ready_command: [test, -e, /never]")]);
    let api = world.api.clone();
    let (lab, hostile) = (api.create("s", "kept"), api.create("hostile", "kept"));
    world.host().exec(&hostile, "mknod /data/device c 1 3");
    world.host().exec(&lab, "echo saved >/data/note");
    let lab = api.act(&lab, "reset").expect(200);
    world.host().exec(&lab, "echo unsaved >/data/note");
    let starting = api.no_wait().try_create("starting", "slow").expect(202);
    api.wait_for(&starting, "status", "provisioning");
    world.grow_to(2);
    lose_first_host(&world);

    let moved = api.act(&lab, "reset").expect(200);
    assert_eq!(world.hosts[1].exec(&moved, "cat /data/note"), "saved");
    api.act(&hostile, "reset").expect(200);
    assert_eq!(api.no_wait().act(&starting, "reset").expect(202)["lab_host_id"], "host-2");

    world.host().start_agent();
    api.wait_for_event(&lab, "work_set_aside");
    let aside = text(&lab["container_name"]).replace("rootnode-lab-", "kept@");
    assert!(text(&api.get(&format!("/students/s/work/{aside}"))).contains("unsaved"));
    assert!(!text(&api.get("/students/s/work/kept")).contains("unsaved"));
    api.wait_for_event(&hostile, "save_failed");
    let orphan = items(api.get("/orphans")).remove(0);
    assert_eq!(orphan["environment_id"], hostile["environment_id"]);
    api.send("DELETE", &format!("/orphans/host-1/{}", text(&orphan["lab_id"])), "").expect(202);
    api.destroy(&starting).expect(200);
    wait_for_agreement(&world, "the host's return");
    assert_eq!(
        (world.host().objects(), api.read(&lab)["status"].take()),
        (BTreeSet::new(), json!("running"))
    );
    assert_legal_history(&world);
}

#[test]
fn writing_off_a_lost_host_frees_its_students() {
    let mut world = World::new(&[("kept", "warm: 1, keep: [/data], teardown_budget: 200ms")]);
    let api = world.api.clone();
    let [stays, leaves, moves] =
        ["stays", "leaves", "moves"].map(|student| api.create(student, "kept"));
    world.host().exec(&stays, "echo saved >/data/note");
    api.act(&stays, "reset").expect(200);
    warm_labs(&world, "kept", 1);
    world.grow_to(2);
    lose_first_host(&world);
    api.act(&moves, "reset").expect(200);
    assert_eq!(api.destroy(&leaves).expect(202)["code"], "TEARDOWN_PENDING");

    for _ in 0..2 {
        switch(&api.with("X-Actor", "operator:1"), "host-1", "write-off").expect(204);
    }
    assert_eq!(
        (api.read(&leaves)["status"].take(), api.read(&moves)["status"].take()),
        (json!("destroyed"), json!("running"))
    );
    assert_eq!(api.read(&stays)["error_code"], "LAB_LOST");
    assert!(
        api.events(&stays)
            .iter()
            .any(|e| e["event_type"] == "host_written_off" && e["actor"] == "operator:1")
    );
    let resumed = api.act(&stays, "resume").expect(200);
    assert_eq!(world.hosts[1].exec(&resumed, "cat /data/note"), "saved");
    api.destroy(&moves);
    api.wait_for(&moves, "status", "destroyed");
    world.hosts.remove(0);
    wait_for_agreement(&world, "the write-off");
    assert_legal_history(&world);
}

#[test]
fn images_are_pulled_ahead_and_labs_go_where_the_image_and_the_stated_room_are() {
    let mut world = World::new(&[]);
    world.grow_to(2);
    let api = &world.api;
    registry::publish(&world);
    world.hosts[1].docker(&["tag", image::NAME, "only-on-two"]);
    let remote = format!("{}/lab:1", registry::PUSH);
    world.write_policy(&policy(&[
        ("remote", &format!("image: '{remote}'")),
        ("local", "image: only-on-two"),
    ]));
    let first = until(
        "the pull",
        || host(&world, "host-1"),
        |host| host["images"][1].is_string() && host["image_problem"].is_string(),
    );
    assert!(text(&first["image_problem"]).starts_with("only-on-two: Docker refused"), "{first:#}");
    until("the other host's", || host(&world, "host-2"), |host| host["images"][2].is_string());
    assert_eq!(world.host().docker(&["images", "--quiet", &remote]).lines().count(), 1);
    for student in ["a", "b", "c"] {
        assert_eq!(api.create(student, "local")["lab_host_id"], "host-2");
    }

    // What is stated can lower a host's capacity, and cannot raise it past what the host has.
    let measured = first["capacity"]["memory_mb"].clone();
    assert_eq!(
        world.platform.sql("SELECT memory_mb FROM lab_hosts WHERE lab_host_id = 'host-1'"),
        measured.to_string()
    );
    let state = |id: &str, memory: u32| {
        api.send("PUT", &format!("/hosts/{id}"), &json!({ "memory_mb": memory }).to_string())
            .expect(200)
    };
    assert_eq!(state("host-1", 4_000_000)["capacity"]["memory_mb"], measured);
    state("host-1", 16);
    state("host-2", 40);
    let servers = [api.clone(), world.platform.start_server_on(7081)];
    let replies =
        at_once(12, |number| servers[number % 2].try_create(&number.to_string(), "lab").status);
    assert_eq!(
        [201, 503].map(|status| replies.iter().filter(|reply| **reply == status).count()),
        [4, 8]
    );
    assert!(
        items(api.get("/hosts"))
            .iter()
            .all(|host| host["reserved"]["memory_mb"] == host["capacity"]["memory_mb"])
    );
}
