//! A disk that Docker and the agent share, and that a lab fills. `tests/vm` has the other layouts.

use rootnode_tests::{
    api::path,
    wait::{until, until_ok},
    world::{Daemon, World},
};

fn world() -> World {
    let world = World::with(Daemon::Ext4, &[("huge", "storage_mb: 100000, keep: [/data]")]);
    let state = world.host().file("docker/agent").display().to_string();
    world.host().reconfigure_agent(&[("ROOTNODE_STATE_DIR", &state)]);
    world.api.wait_until_healthy();
    world
}

#[test]
fn the_lab_that_fills_the_disk_is_stopped_and_its_classmates_write_on() {
    let world = world();
    let (api, host) = (&world.api, world.host());
    let (filler, classmate) = (api.create("filler", "huge"), api.create("classmate", "huge"));
    host.exec(&classmate, "head -c 40000000 /dev/zero >/earlier");
    host.try_exec(&filler, "echo work >/data/work; fallocate -l 20G /f").unwrap_err();
    api.wait_for(&filler, "error_code", "STORAGE_LIMIT_EXCEEDED");
    until_ok("room", || host.try_exec(&classmate, "head -c 200000000 /dev/zero >/later"));
    api.wait_until_healthy();
    api.create("newcomer", "lab");
    api.act(&filler, "resume").expect(200);
    assert_eq!(host.exec(&filler, "cat /data/work"), "work");
    assert_eq!(api.event_types(&classmate).len(), 3);
}

#[test]
fn labs_are_stopped_saved_and_removed_with_no_block_left() {
    let world = world();
    let (api, host) = (&world.api, world.host());
    let [suspended, saved, discarded] = ["a", "b", "c"].map(|name| api.create(name, "huge"));
    host.exec(&saved, "echo work >/data/work");
    let fill = format!(
        "cd {}; name=$RANDOM; ! fallocate -l 20G $name && ! cat /dev/zero >$name.rest",
        host.file("docker").display()
    );
    for (lab, method, rest, status) in [
        (&suspended, "POST", "/suspend", "suspended"),
        (&saved, "DELETE", "", "destroyed"),
        (&discarded, "DELETE", "?discard_work=true", "destroyed"),
    ] {
        host.machine.sh(&fill);
        until("the host to refuse", || api.send("GET", "/health", "").status, |now| *now == 503);
        assert_eq!(api.send(method, &path(lab, rest), "").expect(200)["status"], status);
    }
    assert_eq!(api.get("/students/b/work")[0]["template"], "huge");
}

#[test]
fn a_lab_that_takes_every_inode_is_stopped_and_can_be_removed() {
    let world = world();
    let (api, host) = (&world.api, world.host());
    let (filler, classmate) = (api.create("filler", "huge"), api.create("classmate", "huge"));
    let fill = "for n in $(seq 300); do mkdir /$n; cd /$n; seq 1000 | xargs touch; done";
    host.try_exec(&filler, fill).unwrap_err();
    let stopped = api.wait_for(&filler, "error_code", "STORAGE_LIMIT_EXCEEDED");
    assert!(stopped["error_reason"].to_string().contains("files while"), "{stopped}");
    until_ok("room", || host.try_exec(&classmate, "cd /data; touch $(seq 500)"));
    api.send("DELETE", &path(&filler, "?discard_work=true"), "");
    api.wait_for(&filler, "status", "destroyed");
    api.wait_until_healthy();
    assert_eq!(api.event_types(&classmate).len(), 3);
}
