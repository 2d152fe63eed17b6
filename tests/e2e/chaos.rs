//! A seeded mix of operations, while everything around them restarts.

use std::thread;

use rand::{RngExt, seq::IndexedRandom};
use rootnode_tests::{
    api::{Api, Reply, items, path, text},
    world::{LabHost, World},
};
use serde_json::{Value, json};

use crate::{
    invariants::{assert_legal_history, wait_for_agreement},
    sample,
};

/// Each student's template.
const STUDENTS: [&str; 5] = ["lab", "warm", "kept-warm", "kept-cold", "kept-warm"];
const OPERATIONS: [&str; 7] =
    ["create", "create", "reset", "suspend", "resume", "resume", "destroy"];
const UPSETS: [&str; 5] = ["server", "agent", "postgres", "dockerd", "partition"];

/// `None` when there was no answer, or nothing to ask about.
fn attempt(api: &Api, student: usize, operation: &str) -> Option<Reply> {
    if operation == "create" {
        let template = STUDENTS[student];
        let body = json!({ "student_id": student.to_string(), "template": template });
        return api.try_send("POST", "/environments", &body.to_string()).ok();
    }
    let listed = api.try_send("GET", &format!("/environments?student_id={student}"), "").ok()?;
    let lab = listed.body.get(0)?;
    match operation {
        "destroy" => api.try_send("DELETE", &path(lab, ""), ""),
        _ => api.try_send("POST", &path(lab, &format!("/{operation}")), ""),
    }
    .ok()
}

/// Each student whose work is kept tries to write a file. Returns those that were written.
fn write_files(api: &Api, host: &LabHost, name: &str) -> Vec<(String, String)> {
    let listed = api.try_send("GET", "/environments?status=running", "").map(|reply| reply.body);
    let labs = listed.ok().and_then(|labs| labs.as_array().cloned()).unwrap_or_default();
    let write = |lab: &Value| {
        let content = format!("work of {} in {name}.", text(&lab["student_id"]));
        let read = host.try_exec(lab, &format!("echo {content} >/data/{name}; cat /data/{name}"));
        (read.ok()? == content).then(|| (text(&lab["student_id"]).into(), content))
    };
    labs.iter().filter(|lab| text(&lab["template"]).starts_with("kept")).filter_map(write).collect()
}

/// Work that was left on a silent host is in an archive of its own.
fn assert_all_is_kept(api: &Api, written: &[(String, String)]) {
    assert!(written.len() >= 5, "only {} files were written", written.len());
    items(api.get("/environments")).iter().for_each(|lab| drop(api.destroy(lab).expect(200)));
    for (student, content) in written {
        let work = format!("/students/{student}/work");
        let holds = |archive: &Value| {
            text(&api.get(&format!("{work}/{}", text(&archive["template"])))).contains(content)
        };
        assert!(items(api.get(&work)).iter().any(holds), "{content} is lost");
    }
}

fn upset(world: &World, what: &str) {
    match what {
        "server" => drop(world.platform.start_server()),
        "agent" => world.host().start_agent(),
        "postgres" => {
            world.platform.crash_postgres();
            world.platform.start_postgres();
        }
        "dockerd" => world.host().start_docker(),
        _ => world.partition(true),
    }
}

#[test]
fn no_acknowledged_request_or_written_file_is_lost_and_every_history_is_legal() {
    let world = World::new(&[
        ("warm", "warm: 2"),
        ("kept-warm", "warm: 1, keep: [/data], keep_opened_late: true"),
        ("kept-cold", "keep: [/data]"),
    ]);
    let servers = [world.api.no_wait(), world.platform.start_server_on(7081).no_wait()];
    let (mut rng, mut acknowledged, mut written) = (sample::rng(), Vec::new(), Vec::new());
    for round in 0..if sample::soak() { 60 } else { 10 } {
        let mut plan = |caller: usize| -> Vec<_> {
            let step = |step| {
                let api = servers.choose(&mut rng).unwrap().clone();
                let actor = format!("{round}-{caller}-{step}");
                (
                    api.with("X-Actor", &actor),
                    actor,
                    rng.random_range(0..STUDENTS.len()),
                    *OPERATIONS.choose(&mut rng).unwrap(),
                )
            };
            (0..4).map(step).collect()
        };
        // The first callers leave work in flight for the upset to hit. The others race it.
        let waves = [[plan(0), plan(1)], [plan(2), plan(3)]];
        for (wave, callers) in waves.into_iter().enumerate() {
            let name = format!("{round}-{wave}");
            thread::scope(|scope| {
                let callers = callers.map(|steps| {
                    scope.spawn(|| {
                        let answered =
                            steps.into_iter().filter_map(|(api, actor, student, operation)| {
                                Some((actor, operation, attempt(&api, student, operation)?))
                            });
                        answered.filter(|(.., reply)| reply.status == 202).collect::<Vec<_>>()
                    })
                });
                let files = scope.spawn(|| write_files(&world.api, world.host(), &name));
                if wave == 1 {
                    upset(&world, UPSETS[round % UPSETS.len()]);
                }
                acknowledged.extend(callers.into_iter().flat_map(|caller| caller.join().unwrap()));
                written.extend(files.join().unwrap());
            });
        }
        world.partition(false);
        world.api.wait_until_healthy();
        if rng.random_bool(0.7) {
            wait_for_agreement(&world, &format!("round {round}"));
            written.extend(write_files(&world.api, world.host(), &round.to_string()));
        }
    }
    wait_for_agreement(&world, "the last round");
    assert_legal_history(&world);

    assert!(acknowledged.len() >= 20, "only {} requests got through", acknowledged.len());
    for (actor, operation, reply) in acknowledged {
        let events = world.api.events(&reply.body);
        let own = events.iter().position(|event| event["actor"] == actor);
        match (operation, own) {
            ("destroy", _) => assert_eq!(world.api.read(&reply.body)["status"], "destroyed"),
            ("create" | "reset", None) => panic!("{operation} by {actor} is not in {events:#?}"),
            // It was already so.
            (_, None) => assert_ne!(reply.body["status"], "error"),
            ("suspend", Some(_)) => {}
            // A start ends in an outcome, or a later request took over.
            (_, Some(own)) => {
                let later = events[own + 1..].iter().map(|event| text(&event["event_type"]));
                assert_ne!(
                    later.filter(|event| !["provisioned", "work_saved"].contains(event)).count(),
                    0,
                    "{events:#?}"
                );
            }
        }
    }
    assert_all_is_kept(&world.api, &written);
}
