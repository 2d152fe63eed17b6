//! What the last release has stored opens whole, and its agent and gateway work under this server.

use std::fs;

use chrono::{DateTime, Utc};
use rootnode_tests::{
    api::{items, path, text},
    command::{build_dir, command, released_dir, run},
    wait::until,
    world::{Daemon, World, policy},
};
use serde_json::{Value, json};

use crate::{
    api_keys::make_key,
    invariants::{assert_legal_history, wait_for_agreement},
};

const TEMPLATES: [(&str, &str); 3] = [
    ("kept", "keep: [/data], abandoned_after: 2h, teardown_budget: 3s"),
    ("warm", "warm: 1"),
    ("crashes", "env: { BOOT_EXIT_CODE: 1 }"),
];

/// Every program is the release's, and so is every certificate.
fn released_world() -> World {
    let programs = released_dir().join("target/debug");
    let world = World::running(&programs, Daemon::Shipped, &TEMPLATES);
    world.platform.kill_server();
    world.host().kill_agent();
    fs::remove_dir_all(world.pki()).unwrap();
    for words in [&["ca"][..], &["controller"], &["host", "host-1"]] {
        run(command(programs.join("rootnode-certs"), words).arg("--dir").arg(world.pki())).unwrap();
    }
    world.host().start_agent();
    world.platform.start_server().wait_until_healthy();
    assert_eq!(world.api.get("/hosts")[0]["agent_version"], "0.1.0");
    world
}

fn upgrade_server(world: &World) {
    let connections = world.connections();
    world.platform.machine.install(&build_dir());
    world.platform.start_server();
    until("the host's listing", || world.connections(), |now| *now > connections);
}

fn upgrade_host(world: &World) {
    world.host().machine.install(&build_dir());
    world.host().start_proxy();
    world.host().start_agent();
    let version = || world.api.get("/hosts")[0]["agent_version"].take();
    until("the new agent", version, |version| version == env!("CARGO_PKG_VERSION"));
    world.api.wait_until_healthy();
}

/// `new` has all that `old` has. A time may be written differently.
#[track_caller]
fn assert_holds(new: &Value, old: &Value, place: &str) {
    let time = |value: &Value| value.as_str()?.parse::<DateTime<Utc>>().ok();
    match old {
        Value::Object(fields) => {
            // A restart that takes a while is an outage, which moves an idle student's end.
            for (name, field) in fields.iter().filter(|(name, _)| *name != "destroy_at") {
                assert_holds(&new[name], field, &format!("{place}.{name}"));
            }
            let ends = [old, new].map(|value| time(&value["destroy_at"]));
            assert!(
                ends[0] <= ends[1] && ends[0].is_some() == ends[1].is_some(),
                "{place}: {ends:?}"
            );
        }
        Value::Array(all) => {
            assert_eq!(new.as_array().map(Vec::len), Some(all.len()), "{place}");
            all.iter().enumerate().for_each(|(at, old)| assert_holds(&new[at], old, place));
        }
        _ => assert!(
            new == old || time(old).is_some() && time(new) == time(old),
            "{place}: {old} {new}"
        ),
    }
}

#[test]
fn what_the_last_release_stored_opens_whole_before_and_after_its_agent_is_upgraded() {
    let world = released_world();
    let (api, host) = (&world.api, world.host());
    let [running, suspended, ended] = ["running", "suspended", "ended"].map(|student| {
        let lab = api.create(student, "kept");
        host.exec(&lab, &format!("echo {student} >/data/note"));
        lab
    });
    api.send("POST", &path(&running, "/extend"), r#"{"duration": "3days"}"#).expect(200);
    api.no_wait().act(&suspended, "suspend").expect(202);
    api.no_wait().destroy(&ended).expect(202);
    api.try_create("failed", "crashes").problem(502, "CONTAINER_EXITED");
    let class = json!({ "student_ids": ["pupil"], "ends_at": Utc::now() + chrono::Days::new(9) });
    api.send("PUT", "/cohorts/class", &class.to_string()).expect(200);
    let keyed = api.with("Idempotency-Key", "once");
    let first = keyed.create("keyed", "lab");
    let reader = api.with("X-Provisioner-Key", &make_key(api, "reader", "read"));
    let visitor = world.start_gateway(&["--ping-after=1h"]).enter(&first);
    until("the pool", || api.get("/pools"), |pools| pools[3]["ready"] == 1);
    wait_for_agreement(&world, "the set-up");

    let everything = "/environments?include_destroyed=true";
    let trails = items(api.get(everything)).into_iter().map(|lab| path(&lab, "/events"));
    let others = [
        everything,
        "/cohorts/class",
        "/keys",
        "/students/ended/work",
        "/students/ended/work/kept",
    ];
    let stored: Vec<_> =
        trails.chain(others.map(String::from)).map(|at| (api.get(&at), at)).collect();
    let containers = || host.docker(&["ps", "--all", "--format={{.ID}} {{.State}}"]);
    let before = containers();
    for upgrade in [upgrade_server, upgrade_host] {
        upgrade(&world);
        stored.iter().for_each(|(old, at)| assert_holds(&api.get(at), old, at));
        assert_eq!((containers(), api.get("/orphans")), (before.clone(), json!([])));
        assert_eq!(reader.read(&running)["status"], "running");
        assert_eq!(keyed.create("keyed", "lab")["environment_id"], first["environment_id"]);
    }

    // The same cookie, on the gateway that was left running and then on a new one.
    assert_eq!(visitor.get("/").status, 200);
    world.start_gateway(&[]);
    assert_eq!(visitor.get("/").status, 200);
    api.no_wait().act(&running, "reset").expect(202);
    api.act(&suspended, "resume").expect(200);
    for lab in [api.wait_for(&running, "status", "running"), suspended, api.create("ended", "kept")]
    {
        assert_eq!(host.exec(&lab, "cat /data/note"), text(&lab["student_id"]));
    }
    assert!(before.contains(&text(&api.create("new", "warm")["container_id"])[..12]));
    wait_for_agreement(&world, "the upgrade");
    assert_legal_history(&world);
}

#[test]
fn the_last_releases_agent_does_what_it_can_and_the_rest_waits_for_its_upgrade() {
    let world = released_world();
    let (api, host) = (&world.api, world.host());
    let lab = api.create("s", "kept");
    host.exec(&lab, "echo mine >/data/note");
    upgrade_server(&world);
    for action in ["reset", "resume"] {
        assert_eq!(host.exec(&api.act(&lab, action).expect(200), "cat /data/note"), "mine");
    }

    // It would drop a key that it does not know, and run the lab without.
    world.apply_policy(&policy(&[&TEMPLATES[..], &[("cluster", "nested: true")]].concat()));
    let refusal = api.try_create("other", "cluster").problem(503, "NO_HOST_AVAILABLE");
    assert!(text(&refusal["detail"]).contains("needs an upgrade"), "{refusal}");
    assert_eq!(api.get("/hosts")[0]["needs_upgrade"], true);
    let checks = items(api.get("/hosts/host-1/doctor"));
    assert!(checks.iter().any(|check| check["id"] == "version" && check["status"] == "warn"));
    world.apply_policy(&policy(&TEMPLATES));

    // It refuses to stop a lab whose spec it remembers differently.
    world
        .platform
        .sql("UPDATE labs SET spec = jsonb_set(spec, '{pids}', '99') WHERE template = 'kept'");
    api.no_wait().destroy(&lab).expect(202);
    let blocked = until("the refusal", || api.read(&lab), |now| now["blocked_since"].is_string());
    assert!(text(&blocked["blocked_reason"]).contains("never changes"), "{blocked}");
    assert!(text(&api.destroy(&lab).expect(202)["detail"]).contains("may need an upgrade"));
    api.create("other", "lab");

    upgrade_host(&world);
    assert_eq!(api.get("/hosts")[0]["needs_upgrade"], false);
    api.wait_for(&lab, "status", "destroyed");
    assert_eq!(host.exec(&api.create("s", "kept"), "cat /data/note"), "mine");
    wait_for_agreement(&world, "the upgrade");
}
