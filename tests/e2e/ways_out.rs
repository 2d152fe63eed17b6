//! States that an environment has to get out of with its student's work intact.

use rootnode_tests::{api::text, world::World};

use crate::{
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
