//! Named keys: what each role may do and see, rotation on two servers, and the audit trail.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
};

use rootnode_tests::{
    api::{Api, items, path, text},
    wait::{poll, until},
    world::World,
};
use serde_json::{Value, json};

const ROLES: [&str; 3] = ["read", "manage", "admin"];

pub fn make_key(admin: &Api, name: &str, role: &str) -> String {
    let body = json!({ "name": name, "role": role }).to_string();
    text(&admin.send("POST", "/keys", &body).expect(201)["secret"]).into()
}

fn holding(api: &Api, secret: &str) -> Api {
    api.with("X-Provisioner-Key", secret)
}

fn status(api: &Api, secret: &str) -> u16 {
    holding(api, secret).send("GET", "/hosts", "").status
}

#[test]
fn a_role_reaches_only_its_routes_and_a_reader_sees_no_token_or_output() {
    let world = World::new(&[]);
    let api = &world.api;
    let [reader, manager, admin] = ROLES.map(|role| holding(api, &make_key(api, role, role)));
    let class = r#"{"student_ids": ["ada"]}"#;
    manager.send("PUT", "/cohorts/class", class).expect(200);
    let lab = api.wait_for(&api.get("/environments")[0], "status", "running");
    let token = text(&lab["routing_token"]);
    assert_eq!(manager.read(&lab)["routing_token"], token);
    world.host().exec(&lab, "echo private-words >/proc/1/fd/1");
    world.host().docker(&["kill", text(&lab["container_id"])]);
    assert!(text(&api.wait_for(&lab, "status", "error")["error_reason"]).contains("private-words"));

    let mut seen = String::new();
    for (route, methods) in reader.get("/openapi.json")["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let (method, role) = (method.to_uppercase(), text(&operation["security"][0]["key"][0]));
            let operators = ["/keys", "/hosts", "/orphans"].iter().any(|p| route.starts_with(p));
            assert!(
                method == "GET" || role == if operators { "admin" } else { "manage" },
                "{route}"
            );
            let real = route
                .replace("/environments/{id}", &path(&lab, ""))
                .replace("/cohorts/{name}", "/cohorts/class")
                .replace(['{', '}'], "");
            let lesser = ROLES.iter().take_while(|each| **each != role).zip([&reader, &manager]);
            for (_, caller) in lesser {
                caller.send(&method, &real, "").problem(403, "FORBIDDEN");
            }
            if role == "read" {
                seen += &reader.get(&real).to_string();
            }
        }
    }
    assert!(seen.contains("CONTAINER_EXITED") && !seen.contains(token));
    assert!(!seen.contains("private-words"), "{seen}");
    for closed in [&path(&lab, "/logs"), "/students/ada/work/lab", "/keys"] {
        reader.send("GET", closed, "").problem(403, "FORBIDDEN");
    }
    assert_eq!(items(admin.get("/keys")).len(), 3);

    let forger = manager.with("X-Actor", "admin");
    forger.send("POST", "/cohorts/class/extend", r#"{"duration": "1h"}"#).expect(200);
    api.act(&lab, "rotate-token").expect(200);
    forger.with("X-Request-Id", "the-end").send("DELETE", "/cohorts/class", "").expect(200);
    api.wait_for(&lab, "status", "destroyed");
    let events = api.events(&lab);
    let event = |name| events.iter().find(|event| event["event_type"] == name).unwrap();
    for name in ["provision_requested", "extended", "destroy_requested"] {
        assert_eq!(event(name)["key_name"], "manage", "{name}");
    }
    assert_eq!(event("destroy_requested")["actor"], "admin");
    assert_eq!(event("destroy_requested")["request_id"], "the-end");
    assert_eq!(event("token_rotated")["key_name"], "shared");
    assert_eq!(event("error")["key_name"], Value::Null);
}

#[test]
fn a_key_is_rotated_on_two_servers_with_no_refused_request_and_then_revoked() {
    let world = World::new(&[]);
    let (one, two) = (&world.api, &world.platform.start_server_on(7082));
    let first = make_key(one, "lms", "manage");
    let rotate = |body| one.send("POST", "/keys/lms/rotate", body);
    let (current, calls) = (Mutex::new(first.clone()), AtomicUsize::new(0));
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            poll(|| {
                let secret = current.lock().unwrap().clone();
                assert_eq!([status(two, &secret), status(one, &secret)], [200; 2]);
                calls.fetch_add(1, Ordering::SeqCst);
                done.load(Ordering::SeqCst).then_some(()).ok_or(())
            })
        });
        for _ in 0..3 {
            let secret = text(&rotate("").expect(200)["secret"]).to_owned();
            assert_eq!(status(two, &secret), 200);
            *current.lock().unwrap() = secret;
            let before = calls.load(Ordering::SeqCst);
            until("more calls", || calls.load(Ordering::SeqCst), |now| *now > before + 1);
        }
        done.store(true, Ordering::SeqCst);
    });
    assert_eq!(status(two, &first), 200);

    let last = text(&rotate(r#"{"overlap": "1s"}"#).expect(200)["secret"]).to_owned();
    for server in [one, two] {
        until("the overlap's end", || status(server, &first), |status| *status == 401);
        assert_eq!(status(server, &last), 200);
    }
    assert_eq!(one.get("/keys")[0]["overlap_ends_at"], Value::Null);
    let written = world.platform.dump() + &world.logs() + &one.get("/keys").to_string();
    assert!(!written.contains(&first[4..]) && !written.contains(&last[4..]));

    rotate(r#"{"overlap": "31days"}"#).problem(400, "INVALID_REQUEST");
    for (name, role, status) in [
        ("lms", "read", 409),
        ("shared", "read", 409),
        ("a b", "read", 400),
        ("..", "read", 400),
        ("a", "root", 400),
    ] {
        one.send("POST", "/keys", &json!({ "name": name, "role": role }).to_string())
            .expect(status);
    }
    one.send("DELETE", "/keys/lms", "").expect(204);
    assert_eq!(status(one, &last), 401);
    until("the revocation", || status(two, &last), |status| *status == 401);
    rotate("").problem(404, "NOT_FOUND");

    // This route needs no database, so only the key's check can refuse it.
    let cut_off = holding(two, &make_key(one, "late", "read"));
    cut_off.get("/openapi.json");
    world.platform.crash_postgres();
    until("a refusal", || cut_off.send("GET", "/openapi.json", "").status, |status| *status == 503);
    two.get("/openapi.json");
}
