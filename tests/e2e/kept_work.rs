//! A student's files outlive their lab.

use std::thread;

use rootnode_tests::{
    api::{path, text},
    world::{World, policy},
};
use serde_json::{Value, json};

use crate::{
    faults::{self, Fault},
    invariants::{assert_legal_history, wait_for_agreement},
    manual,
    pools::warm_labs,
};

const KEPT: (&str, &str) =
    ("kept", "keep: [/data, /home/student/notes, /absent], keep_max_mb: 2, abandoned_after: 1h");

fn progress(world: &World, lab: &Value) -> String {
    world.host().exec(lab, "cat /data/progress.db 2>/dev/null || echo none")
}

fn make_progress(world: &World, lab: &Value, level: &str) {
    world.host().exec(lab, &format!("echo {level} >/data/progress.db"));
}

#[test]
fn work_survives_a_reset_on_a_full_fleet_a_reap_and_a_move_to_another_host() {
    let mut world = World::new(&[KEPT]);
    world.platform.sql("UPDATE lab_hosts SET max_labs = 1");
    let (api, host) = (world.api.clone(), world.host());
    let lab = api.create("a/b c", "kept");
    let listing = "cd /; find data home/student/notes | sort | xargs stat -c '%N %a %u:%g %h'; cat home/student/notes/*";
    host.exec(&lab, &format!(
        "mkdir -p /data/sub /home/student/notes; cd /data; echo one >progress.db; ln progress.db twin
         ln -s ../progress.db sub/link; chown 1000:1001 progress.db; chmod 600 progress.db; mkfifo pipe
         echo long >/home/student/notes/{}; touch /not-kept",
        "é".repeat(100)
    ));
    let before = host.exec(&lab, listing);
    let reset = api.act(&lab, "reset").expect(200);
    assert_ne!(reset["container_id"], lab["container_id"]);
    assert_eq!(host.exec(&reset, listing), before);
    host.exec(&reset, "[ ! -e /not-kept ]");
    assert_eq!(api.event_types(&lab)[3..], ["reset", "work_saved", "started"]);

    make_progress(&world, &reset, "two");
    // In two steps, since a lab that falls due in the middle of the reaper's pass gets no warning.
    world.platform.sql("UPDATE environments SET last_active_at = now() - INTERVAL '45m'");
    api.wait_for_event(&lab, "idle_warning");
    world.platform.sql("UPDATE environments SET last_active_at = now() - INTERVAL '2h'");
    api.wait_for(&lab, "status", "destroyed");
    assert_eq!(
        api.event_types(&lab)[6..],
        ["idle_warning", "reaped_idle", "work_saved", "destroyed"]
    );
    assert_eq!(host.machine.sh(&format!("ls {}", host.file("state/work").display())), "");
    let other = api.create("someone else", "kept");
    assert_eq!(progress(&world, &other), "none");

    world.grow_to(2);
    let moved = api.create("a/b c", "kept");
    assert_eq!(world.hosts[1].exec(&moved, "cat /data/twin"), "two");

    let student = "/students/a%2Fb%20c/work";
    assert_eq!(api.get(student)[0]["template"], "kept");
    let download = format!(
        "curl -fsS -H \"X-Provisioner-Key: $ROOTNODE_KEY\" $ROOTNODE_URL{student}/kept | tar -xO data/progress.db"
    );
    assert_eq!(manual::as_operator(&world, &download).unwrap(), "two");
    let clean = api.send("POST", &path(&moved, "/reset"), r#"{"clean": true}"#).expect(200);
    assert_eq!(
        (world.hosts[1].exec(&clean, "ls /data"), api.get(student)),
        (String::new(), json!([]))
    );
    api.destroy(&clean).expect(200);
    api.send("DELETE", &format!("{student}/kept"), "").expect(204);
    api.send("GET", &format!("{student}/kept"), "").problem(404, "NOT_FOUND");
    assert_legal_history(&world);
}

#[test]
fn work_goes_into_a_warm_lab_only_where_the_template_says_so() {
    let world = World::new(&[
        ("late", "image: with-volume, warm: 1, keep: [/data], keep_opened_late: true"),
        ("early", "warm: 1, keep: [/data]"),
    ]);
    world.host().import_with_volume();
    for (template, takes_warm) in [("late", true), ("early", false)] {
        warm_labs(&world, template, 1);
        let lab = world.api.create(template, template);
        make_progress(&world, &lab, "mine");
        let waiting = warm_labs(&world, template, 1);
        let reset = world.api.act(&lab, "reset").expect(200);
        assert_eq!(
            (reset["container_name"] == waiting[0], progress(&world, &reset)),
            (takes_warm, "mine".into())
        );
        // A resume puts nothing in again.
        make_progress(&world, &reset, "later");
        world.api.act(&lab, "suspend").expect(200);
        world.api.act(&lab, "resume").expect(200);
        assert_eq!(progress(&world, &reset), "later");
    }
}

#[test]
fn work_survives_a_successor_that_fails_to_start() {
    let world = World::new(&[KEPT]);
    let api = &world.api;
    let lab = api.create("s", "kept");
    make_progress(&world, &lab, "mine");
    world.apply_policy(&policy(&[("kept", "keep: [/data], env: { BOOT_EXIT_CODE: 1 }")]));
    for action in ["reset", "reset", "resume"] {
        api.act(&lab, action).problem(502, "CONTAINER_EXITED");
    }
    api.destroy(&lab).expect(200);
    world.apply_policy(&policy(&[KEPT]));
    assert_eq!(progress(&world, &api.create("s", "kept")), "mine");
}

#[test]
fn work_survives_a_kill_of_either_process_during_the_save_or_the_restore() {
    let world = World::new(&[("kept", "keep: [/data]")]);
    let (host, seams) = (world.host(), faults::interpose(&world));
    let mut lab = world.api.create("s", "kept");
    for step in ["POST */stop", "GET */archive", "DELETE */containers/*", "PUT */archive"] {
        for victim in ["agent", "server"] {
            let case = format!("{victim}-{}", step.replace(['*', ' '], ""));
            make_progress(&world, &lab, &case);
            let (api, held) =
                (world.api.with("Idempotency-Key", &case), seams.arm(step, Fault::HoldAfter));
            thread::scope(|scope| {
                scope.spawn(|| api.try_send("POST", &path(&lab, "/reset"), ""));
                held.wait_until_fired();
                if victim == "agent" {
                    host.start_agent()
                } else {
                    drop(world.platform.start_server())
                }
                held.release();
            });
            let next = api.act(&lab, "reset").expect(200);
            assert!(
                next["container_id"] != lab["container_id"] && progress(&world, &next) == case,
                "{case}"
            );
            wait_for_agreement(&world, &case);
            lab = next;
        }
    }
    assert_legal_history(&world);
}

#[test]
fn an_oversized_or_hostile_archive_is_refused_and_nothing_is_lost() {
    let world = World::new(&[KEPT]);
    let (api, host) = (&world.api, world.host());
    let lab = api.create("s", "kept");
    make_progress(&world, &lab, "saved");
    let lab = api.act(&lab, "reset").expect(200);
    make_progress(&world, &lab, "unsaved");
    let archive = api.get("/students/s/work");

    for (script, cause) in [
        ("head -c 3000000 /dev/zero >/data/bad", "more than keep_max_mb, 2 MB"),
        ("truncate -s 1000G /data/bad", "more than keep_max_mb"),
        ("mknod /data/bad b 8 0", "/data/bad: it is a device"),
        ("ln -s /etc/shadow /data/bad", "/data/bad: the link leads out"),
        ("ln -s ../etc /data/bad", "/data/bad: the link leads out"),
    ] {
        host.exec(&lab, script);
        let problem = api.act(&lab, "reset").problem(409, "SAVE_FAILED");
        assert!(text(&problem["detail"]).contains(cause), "{problem}");
        assert_eq!(api.read(&lab)["error_code"], "SAVE_FAILED");
        assert_eq!(api.act(&lab, "resume").expect(200)["container_id"], lab["container_id"]);
        host.exec(&lab, "rm /data/bad");
    }
    assert_eq!((progress(&world, &lab), api.get("/students/s/work")), ("unsaved".into(), archive));

    // A destroy keeps the lab too, until it can be saved or is given up.
    host.exec(&lab, "head -c 3000000 /dev/zero >/data/large");
    api.destroy(&lab).problem(409, "SAVE_FAILED");
    let stuck = api.read(&lab);
    assert_eq!(
        (&stuck["status"], &stuck["error_code"]),
        (&json!("destroying"), &json!("SAVE_FAILED"))
    );
    assert_eq!(host.inspect(&lab)["State"]["Running"], false);
    world.apply_policy(&policy(&[("kept", "keep: [/data], keep_max_mb: 8")]));
    api.destroy(&lab).expect(200);

    let lab = api.create("s", "kept");
    assert_eq!(progress(&world, &lab), "unsaved");
    host.exec(&lab, "echo given-up >/data/progress.db; mknod /data/bad c 1 1");
    api.destroy(&lab).problem(409, "SAVE_FAILED");
    assert_eq!(
        api.send("DELETE", &path(&lab, "?discard_work=true"), "").expect(200)["error_code"],
        Value::Null
    );
    let lab = api.create("s", "kept");
    assert_eq!(progress(&world, &lab), "unsaved");

    // An archive that this lab did not start from is not overwritten.
    world.platform.sql("UPDATE kept_work SET version = DEFAULT");
    assert!(
        text(&api.act(&lab, "reset").problem(409, "SAVE_FAILED")["detail"])
            .contains("did not start from")
    );
    assert_legal_history(&world);
}
