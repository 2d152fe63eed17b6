//! States that an environment has to get out of with its student's work intact.

use std::thread;

use rootnode_tests::{api::text, wait::until, world::World};

use crate::{
    api_keys::make_key,
    faults::{self, Fault, INSPECT},
    fleet::lose_first_host,
    invariants::{assert_legal_history, wait_for_agreement},
};

#[test]
fn a_resume_keeps_a_container_that_a_stalled_docker_cannot_vouch_for() {
    let world = World::new(&[("kept", "keep: [/data]")]);
    let (api, host, seams) = (&world.api, world.host(), faults::interpose(&world));
    let lab = api.create("s", "kept");
    host.exec(&lab, "echo unsaved >/data/note");
    host.kill_agent();
    host.docker(&["kill", text(&lab["container_id"])]);

    let first_look = seams.arm(INSPECT, Fault::HoldAfter);
    host.start_agent();
    first_look.wait_until_fired();
    let stall = seams.arm_lasting(INSPECT, Fault::HoldBefore);
    first_look.release();
    api.wait_for(&lab, "error_code", "CONTAINER_EXITED");
    api.no_wait().act(&lab, "resume").expect(202);
    stall.release();
    let resumed = api.wait_for(&lab, "status", "running");
    assert_eq!(host.exec(&resumed, "cat /data/note"), "unsaved");
}

#[test]
fn a_student_whose_save_failed_at_a_reap_gets_their_lab_back_with_time_to_mend_it() {
    let world = World::new(&[("kept", "keep: [/data], max_lifetime: 1h")]);
    let (api, host) = (&world.api, world.host());
    let lab = api.create("s", "kept");
    host.exec(&lab, "echo work >/data/note; mknod /data/device c 1 3");
    let age = "UPDATE environments SET created_at = now() - INTERVAL '2h'";
    world.platform.sql(age);
    assert_eq!(api.wait_for(&lab, "error_code", "SAVE_FAILED")["status"], "destroying");
    let refusal = api.try_create("s", "kept").problem(409, "ENVIRONMENT_EXISTS");
    assert!(text(&refusal["detail"]).contains("You can resume"), "{refusal}");

    let resumed = api.act(&lab, "resume").expect(200);
    assert!(text(&resumed["destroy_at"]) > text(&resumed["started_at"]));
    // The reaper takes this one on a pass that sees both.
    let other = api.create("t", "kept");
    world.platform.sql(age);
    api.wait_for(&other, "status", "destroyed");
    host.exec(&resumed, "rm /data/device");

    world.platform.sql("UPDATE environments SET spared_until = now()");
    api.wait_for(&lab, "status", "destroyed");
    assert_eq!(host.exec(&api.create("s", "kept"), "cat /data/note"), "work");
    assert_legal_history(&world);
}

#[test]
fn a_student_who_was_moved_off_a_dead_host_can_finish_and_start_again() {
    let mut world = World::new(&[("kept", "keep: [/data]")]);
    let api = world.api.clone();
    let lab = api.create("s", "kept");
    world.host().exec(&lab, "echo left-behind >/data/note");
    world.grow_to(2);
    lose_first_host(&world);
    api.act(&lab, "reset").expect(200);
    assert_eq!(api.destroy(&lab).expect(200)["status"], "destroyed");
    api.create("s", "kept");

    world.host().start_agent();
    api.wait_for_event(&lab, "work_set_aside");
    let aside = text(&lab["container_name"]).replace("rootnode-lab-", "kept@");
    assert!(text(&api.get(&format!("/students/s/work/{aside}"))).contains("left-behind"));
    wait_for_agreement(&world, "the host's return");
    assert_legal_history(&world);
}

#[test]
fn a_stop_that_keeps_failing_says_why_and_since_when_and_ends_the_wait() {
    let world = World::new(&[("kept", "keep: [/data], teardown_budget: 1s")]);
    let (api, host, seams) = (&world.api, world.host(), faults::interpose(&world));
    let lab = api.create("s", "kept");
    host.exec(&lab, "echo unsaved >/data/note");
    let refusal = seams.arm_lasting("POST */stop", Fault::FailBefore);
    let problem = api.act(&lab, "reset").problem(504, "START_PENDING");
    let detail = text(&problem["detail"]);
    assert!(detail.contains("since 2") && detail.contains("injected"), "{detail}");

    let blocked = api.read(&lab);
    assert!(text(&blocked["blocked_reason"]).contains("injected"), "{blocked}");
    assert_eq!(api.get("/hosts")[0]["blocked"][0]["environment_id"], lab["environment_id"]);
    let reader = api.with("X-Provisioner-Key", &make_key(api, "reader", "read"));
    let seen = [reader.read(&lab), reader.get("/hosts"), reader.events(&lab).into()];
    assert_eq!(seen[0]["blocked_since"], blocked["blocked_since"]);
    assert!(!format!("{seen:?}").contains("injected"), "{seen:#?}");

    refusal.release();
    let reset = api.wait_for(&lab, "status", "running");
    assert_eq!(host.exec(&reset, "cat /data/note"), "unsaved");
    assert_eq!(api.event_types(&lab).iter().filter(|event| *event == "blocked").count(), 1);
    wait_for_agreement(&world, "the stop");
}

#[test]
fn no_student_is_left_waiting_for_the_room_of_a_lab_that_cannot_be_removed() {
    let mut world = World::new(&[]);
    let (api, seams) = (world.api.clone(), faults::interpose(&world));
    api.send("PUT", "/hosts/host-1", r#"{"max_labs": 1}"#).expect(200);
    let leaving = api.create("leaving", "lab");
    let refusal = seams.arm_lasting("DELETE */containers/*", Fault::FailBefore);
    api.no_wait().destroy(&leaving).expect(202);
    // This one is promised the room before anything is known to be wrong.
    let next = api.no_wait().try_create("next", "lab").expect(202);
    let failed = api.wait_for(&next, "error_code", "FLEET_FULL");
    assert!(text(&failed["error_reason"]).contains("cannot be removed"), "{failed}");
    api.try_create("late", "lab").problem(503, "FLEET_FULL");
    assert_eq!(api.get("/pools")[0]["room"], 0);

    refusal.release();
    api.wait_for(&leaving, "status", "destroyed");
    api.act(&next, "resume").expect(200);

    // With another host, whoever waits is moved there.
    world.grow_to(2);
    api.send("POST", "/hosts/host-2/disable", "").expect(200);
    let refusal = seams.arm_lasting("DELETE */containers/*", Fault::FailBefore);
    api.no_wait().destroy(&next).expect(202);
    let moved = thread::scope(|scope| {
        let create = scope.spawn(|| api.create("late", "lab"));
        until("the request", || api.get("/environments?student_id=late"), |all| all[0].is_object());
        api.send("POST", "/hosts/host-2/enable", "").expect(200);
        create.join().unwrap()
    });
    assert_eq!(moved["lab_host_id"], "host-2");
    refusal.release();
    wait_for_agreement(&world, "the removal");
    assert_legal_history(&world);
}
