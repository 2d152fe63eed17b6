//! The commands for one environment, its kept work, and the fleet.

use rootnode_tests::{
    api::{items, text},
    wait::until,
    world::World,
};

use super::desk::{Desk, row};

#[test]
fn one_students_lab_is_run_by_their_id() {
    let world = World::new(&[("kept", "keep: [/data]")]);
    let (desk, host) = (Desk::at(&world.platform.machine), world.host());
    // Every character of it means something in a URL.
    let student = "'a/b&c=+%41?#'";
    let env = |action: &str| desk.json(&format!("env {action} {student}"));

    let lab = env("create --template kept --idempotency-key first");
    assert_eq!(lab["student_id"], student.trim_matches('\''));
    assert_eq!(env("create --template kept --idempotency-key first")["status"], "running");
    let id = text(&lab["environment_id"]);
    desk.refuses(4, &format!("rootnode env create {student}"), id);
    desk.refuses(2, "rootnode env create other --template none", "kept, lab");
    desk.refuses(3, "rootnode env show nobody", "\"nobody\"");
    desk.refuses(5, "ROOTNODE_KEY=wrong rootnode env list", "ROOTNODE_KEY");
    assert_eq!(row(&desk.sh(&format!("rootnode env show {id}")), "Status"), ["Status", "running"]);
    assert_eq!(env("probe")["health"], "healthy");
    assert_ne!(env("rotate-link")["routing_token"], lab["routing_token"]);
    desk.json(&format!("env extend {student} 3days"));

    host.exec(&lab, r"mkdir -p /data; echo mine >/data/f; printf 'a\033[2Jb\n' >/proc/1/fd/1");
    until("the log", || desk.sh(&format!("rootnode env logs {id}")), |log| log.contains("a[2Jb"));
    host.exec(&lab, "http_proxy=$HTTP_PROXY wget -q http://refused.example/ || true");
    for scope in ["", student] {
        let refusals = || desk.sh(&format!("rootnode egress {scope}"));
        until("the refusal", refusals, |table| table.contains("refused.example  NOT_ALLOWED"));
    }

    assert_eq!(env("suspend")["status"], "suspended");
    desk.refuses(1, &format!("rootnode env probe {id}"), "not healthy");
    assert_eq!(env("resume --actor helper")["status"], "running");
    assert_eq!(host.exec(&env("reset"), "cat /data/f"), "mine");
    assert_eq!(desk.json(&format!("work list {student}"))[0]["template"], "kept");
    let download = format!("rootnode work download {student} -o work.tar");
    assert_eq!(
        desk.sh(&format!("{download} >/dev/null; stat -c %a work.tar; tar -xOf work.tar")),
        "600\nmine\n"
    );
    desk.refuses(2, &download, "exists");
    desk.sh(&format!("rootnode work download {student} -o - | cmp - work.tar"));
    assert!(host.try_exec(&env("reset --clean"), "cat /data/f").is_err());
    assert_eq!(env("destroy --discard-work")["status"], "destroyed");
    desk.refuses(3, &format!("rootnode work delete {student}"), "no kept work");

    let events = desk.sh(&format!("rootnode env events {student}"));
    assert!(events.contains("cli:teacher") && events.contains("helper"), "{events}");
    for (filter, found) in
        [("", 0), ("--all --template kept --host host-1", 1), ("--all --template lab", 0)]
    {
        assert_eq!(items(desk.json(&format!("env list {filter}"))).len(), found, "{filter}");
    }
}

#[test]
fn the_fleet_is_listed_watched_and_checked() {
    let world = World::new(&[("pool", "warm: 1")]);
    let desk = Desk::at(&world.platform.machine);
    assert_eq!(row(&desk.sh("rootnode pools --wait pool"), "pool")[..4], ["pool", "no", "1", "1"]);
    assert_eq!(
        row(&desk.sh("rootnode hosts"), "host-1")[..5],
        ["host-1", "yes", "yes", "1/2000", "1"]
    );
    assert_eq!(desk.sh("rootnode orphans --json"), "[]\n");
    desk.refuses(3, "rootnode orphans remove host-1 nosuchlab12", "No such orphan");

    // The watch sees the create, and ends in silence at the first change after its reader has gone.
    let watched = desk.exits(
        0,
        "timeout 90 rootnode env list --watch --json | {
           read -r before; echo $before; rootnode env create 007 --template pool >/dev/null
           grep -m1 -o running; exec <&-; rootnode env destroy 007 >/dev/null; }",
    );
    assert_eq!((&*watched.out, &*watched.err), ("[]\nrunning\n", ""));

    // More than a page, and more than a pipe holds.
    world.platform.sql(
        "INSERT INTO environment_events (environment_id, event_type, actor)
         SELECT environment_id, 'extended', 'filler' FROM environments, generate_series(1, 2500)",
    );
    assert_eq!(desk.sh("rootnode env events 007 | grep -c filler"), "2500\n");
    assert_eq!(desk.exits(0, "rootnode env events 007 | head -1").err, "");

    let checks = desk.sh("rootnode doctor --planned-labs 1 || [ $? = 1 ]");
    assert!(checks.starts_with("pass  server") && checks.contains("pass  host-1/"), "{checks}");
    desk.refuses(3, "rootnode doctor host-9", "No lab host");
    world.host().kill_agent();
    let checks = desk.exits(1, "rootnode doctor").out;
    assert!(checks.contains("FAIL  host-1/agent") && checks.contains("# To fix"), "{checks}");
}
