//! Repeats, races, budgets and health.

use std::{collections::BTreeSet, thread};

use rootnode_tests::{
    api::{at_once, path, text},
    wait::until,
    world::{SENTINEL, World},
};
use serde_json::{Value, json};

use crate::{
    faults::{self, Fault},
    invariants::{assert_legal_history, objects_of, wait_for_agreement},
};

/// Is never ready until a test makes it so.
const GATED: (&str, &str) = ("gated", "ready_command: [test, -e, /tmp/go], teardown_budget: 60s");

fn newest_container(world: &World, count: usize) -> Value {
    let running = until(
        "the container",
        || world.host().docker(&["ps", "--quiet"]),
        |ids| ids.lines().count() == count,
    );
    json!({ "container_id": running.lines().next() })
}

#[test]
fn repeating_any_operation_gives_the_same_answer_and_no_second_lab() {
    let world = World::new(&[("crashes", "env: { BOOT_EXIT_CODE: 3 }")]);
    let (api, host) = (&world.api, world.host());
    let same = |replies: Vec<rootnode_tests::api::Reply>, status| {
        let mut bodies: Vec<_> = replies.into_iter().map(|reply| reply.expect(status)).collect();
        bodies.dedup();
        assert_eq!(bodies.len(), 1, "{bodies:#?}");
        bodies.remove(0)
    };
    let keyed = api.with("Idempotency-Key", "create");
    let lab = same(at_once(5, |_| keyed.try_create("s", "lab")), 201);
    assert_eq!(keyed.create("s", "lab"), lab);
    keyed.try_create("other", "lab").problem(422, "IDEMPOTENCY_KEY_REUSED");
    keyed.act(&lab, "reset").problem(422, "IDEMPOTENCY_KEY_REUSED");

    let keyed = api.with("Idempotency-Key", "reset");
    for action in ["probe", "resume", "reset", "suspend", "probe", "resume"] {
        let first = same(at_once(5, |_| keyed.act(&lab, action)), 200);
        assert_eq!(keyed.act(&lab, action).expect(200), first, "{action}");
        until("one lab", || host.objects(), |objects| *objects == objects_of(&first));
    }
    let destroyed = same(at_once(5, |_| api.destroy(&lab)), 200);
    assert_eq!(api.destroy(&lab).expect(200), destroyed);
    let events =
        ["reset", "started", "suspend", "resume", "started", "destroy_requested", "destroyed"];
    assert_eq!(api.event_types(&lab)[3..], events);

    let keyed = api.with("Idempotency-Key", "failure");
    let failure = keyed.try_create("s", "crashes").problem(502, "CONTAINER_EXITED");
    assert_eq!(keyed.try_create("s", "crashes").problem(502, "CONTAINER_EXITED"), failure);
    assert_eq!(world.platform.sql("SELECT count(*) FROM labs"), "3");
}

#[test]
fn a_destroy_wins_over_a_create_or_reset_in_flight() {
    let world = World::new(&[GATED]);
    let (api, host) = (&world.api, world.host());
    for operation in ["create", "reset"] {
        let mut lab = Value::Null;
        if operation == "reset" {
            lab = api.no_wait().try_create("s", "gated").expect(202);
            host.exec(&newest_container(&world, 1), "touch /tmp/go");
            api.wait_for(&lab, "status", "running");
        }
        thread::scope(|scope| {
            let loser = scope.spawn(|| match operation {
                "create" => api.try_create("s", "gated"),
                _ => api.act(&lab, "reset"),
            });
            let in_flight = |list: &Value| {
                ["provisioning", "resetting"].iter().any(|s| list[0]["status"] == *s)
            };
            let lab = until("the start", || api.get("/environments"), in_flight)[0].take();
            for action in ["reset", "suspend"] {
                api.act(&lab, action).problem(409, "ILLEGAL_TRANSITION");
            }
            assert_eq!(api.destroy(&lab).expect(200)["status"], "destroyed");
            assert_eq!(host.objects(), BTreeSet::new());
            loser.join().unwrap().problem(409, "SUPERSEDED");
        });
    }
    assert_legal_history(&world);
}

#[test]
fn the_startup_budget_spans_every_step_but_not_the_queue() {
    let world = World::new(&[
        GATED,
        ("brief", "startup_budget: 10s"),
        ("never", "startup_budget: 12s, ready_command: [sh, -c, 'echo no DNS yet; false']"),
    ]);
    let (api, host) = (&world.api, world.host());
    host.reconfigure_agent(&[("ROOTNODE_MAX_STARTING", "1")]);
    let seams = faults::interpose(&world);

    // The second waits in the queue for longer than its own budget.
    let first = api.no_wait().try_create("first", "never").expect(202);
    assert_eq!(first["status"], "requested");
    newest_container(&world, 1);
    let second = api.create("second", "brief");
    let first = api.wait_for(&first, "error_code", "STARTUP_BUDGET_EXCEEDED");
    assert!(
        text(&first["error_reason"]).contains("ready_command exited with 1: no DNS yet"),
        "{first:#}"
    );

    // A call that outlives the budget leaves nothing, even when it lands later.
    let hang = seams.arm("POST */containers/create", Fault::HoldBefore);
    let third = api.try_create("third", "brief").problem(504, "STARTUP_BUDGET_EXCEEDED");
    hang.release();
    hang.wait_until_landed();
    until("the sweep", || host.objects(), |objects| *objects == objects_of(&second));
    assert_eq!(api.act(&third, "resume").expect(200)["status"], "running");

    // A resume that fails only stops the lab.
    api.act(&second, "suspend").expect(200);
    let hang = seams.arm("POST */start", Fault::HoldBefore);
    api.act(&second, "resume").problem(504, "STARTUP_BUDGET_EXCEEDED");
    hang.release();
    hang.wait_until_landed();
    wait_for_agreement(&world, "a start that landed late");
    assert_eq!(api.act(&second, "resume").expect(200)["container_id"], second["container_id"]);
}

#[test]
fn a_slow_teardown_goes_on_by_itself_and_releases_only_its_own() {
    let world = World::new(&[("brief", "teardown_budget: 300ms, stop_grace: 1s")]);
    let (api, host, seams) = (&world.api, world.host(), faults::interpose(&world));
    let (lab, neighbour) = (api.create("s", "brief"), api.create("neighbour", "lab"));
    host.exec(&lab, "touch /tmp/ignore-sigterm");

    let hang = seams.arm("POST */stop", Fault::HoldBefore);
    for _ in 0..2 {
        let pending = api.act(&lab, "suspend").expect(202);
        assert_eq!(
            (&pending["code"], &pending["status"]),
            (&json!("TEARDOWN_PENDING"), &json!("suspended"))
        );
    }
    hang.wait_until_fired();
    hang.release();
    until("the stop", || api.act(&lab, "suspend").status, |status| *status == 200);

    let hang = seams.arm("DELETE */networks/*", Fault::HoldBefore);
    for _ in 0..2 {
        let pending = api.destroy(&lab).expect(202);
        assert_eq!(
            (&pending["code"], &pending["status"]),
            (&json!("TEARDOWN_PENDING"), &json!("destroying"))
        );
        hang.wait_until_fired();
    }
    // The slot, the subnet and the chain are held until the removal is confirmed.
    api.try_create("s", "lab").problem(409, "ENVIRONMENT_EXISTS");
    assert_eq!(api.get("/hosts")[0]["labs"], 2);
    assert!(host.table().contains(text(&lab["internal_ip"])));
    hang.release();
    api.wait_for(&lab, "status", "destroyed");
    assert_eq!((host.objects(), api.read(&neighbour)), (objects_of(&neighbour), neighbour));
    assert_eq!(api.event_types(&lab)[3..], ["suspend", "destroy_requested", "destroyed"]);
    api.create("s", "lab");
}

#[test]
fn a_broken_lab_degrades_and_recovers_and_only_a_silent_one_fails() {
    let world = World::new(&[
        ("watched", "probe_interval: 200ms, silent_after: 1s"),
        ("quiet", "probe_interval: 24h"),
    ]);
    let (api, host) = (&world.api, world.host());
    let quiet = api.create("quiet", "quiet");
    host.exec(&quiet, "touch /tmp/cluster-down");
    let probed = api.act(&quiet, "probe").expect(200);
    assert_eq!((&probed["status"], &probed["health"]), (&json!("running"), &json!("degraded")));
    assert!(text(&probed["health_detail"]).contains("is running"));
    // A broken cluster does not lock its student out after a suspend.
    api.act(&quiet, "suspend").expect(200);
    assert_eq!(api.act(&quiet, "resume").expect(200)["health"], "degraded");
    // A probe that overruns degrades too.
    host.exec(&quiet, "rm /tmp/cluster-down");
    host.docker(&["pause", text(&quiet["container_id"])]);
    assert!(
        text(&api.act(&quiet, "probe").expect(200)["health_detail"]).contains("took more than")
    );
    host.docker(&["unpause", text(&quiet["container_id"])]);
    assert_eq!(api.act(&quiet, "probe").expect(200)["health"], "healthy");

    let lab = api.create("watched", "watched");
    host.exec(&lab, "touch /tmp/cluster-down");
    api.wait_for(&lab, "health", "degraded");
    host.exec(&lab, "rm /tmp/cluster-down");
    api.wait_for(&lab, "health", "healthy");
    host.exec(&lab, "ip link set eth0 down");
    api.wait_for(&lab, "error_code", "PORT_SILENT");
    assert_eq!(api.event_types(&lab)[3..], ["degraded", "recovered", "degraded", "error"]);
    assert_eq!(api.act(&lab, "resume").expect(200)["container_id"], lab["container_id"]);
}

#[test]
fn a_dead_lab_is_reported_and_resume_reuses_its_container_while_there_is_one() {
    let world = World::new(&[]);
    let (api, host) = (&world.api, world.host());
    let lab = api.create("s", "lab");
    host.exec(&lab, r"echo mine >/data/note; printf 'last \033[2Jwords\n' >/proc/1/fd/1");
    host.docker(&["kill", text(&lab["container_id"])]);
    let dead = api.wait_for(&lab, "error_code", "CONTAINER_EXITED");
    assert!(text(&dead["error_reason"]).contains("code 137"), "{dead:#}");
    assert_eq!(api.act(&lab, "probe").expect(200)["status"], "error");
    assert_eq!(api.get(&path(&lab, "/logs?tail=2")), "stand-in lab: ready\nlast [2Jwords\n");
    api.act(&lab, "suspend").problem(409, "ILLEGAL_TRANSITION");

    let resumed = api.act(&lab, "resume").expect(200);
    assert_eq!(
        (&resumed["container_id"], &resumed["error_code"]),
        (&lab["container_id"], &Value::Null)
    );
    assert_eq!(host.exec(&lab, "cat /data/note"), "mine");

    api.act(&lab, "suspend").expect(200);
    host.docker(&["rm", text(&lab["container_id"])]);
    api.act(&lab, "resume").problem(502, "LAB_LOST");
    api.send("GET", &path(&lab, "/logs"), "").problem(409, "NO_CONTAINER");
    let fresh = api.act(&lab, "resume").expect(200);

    host.docker(&["rm", "--force", text(&fresh["container_id"])]);
    api.wait_for(&lab, "status", "error");
    // The agent may have seen the container dead before it was gone, and then tries it once.
    until("a fresh lab", || api.act(&lab, "resume").status, |status| *status == 200);
    wait_for_agreement(&world, "a removal behind the agent's back");
    assert_legal_history(&world);
}

#[test]
fn no_process_environment_reaches_a_lab_row_event_or_log() {
    let world = World::new(&[("asks", "env: { STATED: '${SENTINEL} $SENTINEL ${LAB_ADDRESS}' }")]);
    let (api, host) = (&world.api, world.host());
    for (machine, service) in [
        (&world.platform.machine, "server-7080"),
        (&host.machine, "agent"),
        (&host.machine, "proxy"),
    ] {
        let environment =
            std::fs::read_to_string(format!("/proc/{}/environ", machine.service_pid(service)));
        assert!(environment.unwrap().contains(SENTINEL));
    }
    let lab = api.create("student-8841", "asks");
    for action in ["probe", "suspend", "resume", "reset"] {
        api.act(&lab, action).expect(200);
    }
    let lab = api.read(&lab);
    let names = host.exec(&lab, r"tr '\0' '\n' </proc/1/environ | cut -d= -f1 | sort | xargs");
    assert_eq!(names, "HOME HOSTNAME HTTPS_PROXY HTTP_PROXY NO_PROXY PATH STATED");
    assert_eq!(
        host.exec(&lab, "echo $STATED"),
        format!("${{SENTINEL}} $SENTINEL {}", text(&lab["internal_ip"]))
    );

    let ledger = host.machine.sh(&format!("cat {}/labs/*.json", host.file("state").display()));
    let on_host = [host.inspect(&lab).to_string(), ledger, host.machine.log("agent")].concat();
    let events = Value::from(api.events(&lab)).to_string();
    for place in [&on_host, &world.platform.dump(), &events, &world.logs()] {
        assert!(
            !place.is_empty()
                && !place.contains(SENTINEL)
                && !place.contains(rootnode_tests::world::KEY)
        );
    }
    // A lab host learns neither who the student is nor their token, and no log has the token.
    assert!(!on_host.contains("student-8841"));
    assert!(![on_host, events, world.logs()].concat().contains(text(&lab["routing_token"])));
}
