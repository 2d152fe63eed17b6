//! A class, stated and steered as one.

use chrono::{TimeDelta, Utc};
use rootnode_tests::{
    api::{items, text},
    wait::until,
    world::World,
};
use serde_json::{Value, json};

use crate::invariants::{assert_legal_history, wait_for_agreement};

const CLASS: &str = "/cohorts/monday";

fn put(world: &World, query: &str, body: &Value) -> rootnode_tests::api::Reply {
    world.api.with("X-Actor", "instructor:1").send(
        "PUT",
        &format!("{CLASS}{query}"),
        &body.to_string(),
    )
}

/// Waits until nothing is under way. Returns each student's id, and their code or else state.
fn settled(world: &World) -> (Value, Vec<Value>) {
    let at_rest = |cohort: &Value| {
        ["pending", "starting", "ending"].iter().all(|state| cohort["counts"][state] == 0)
    };
    let students = items(until("the cohort", || world.api.get(CLASS), at_rest)["students"].take());
    let outcome = |s: &Value| {
        format!("{} {}", text(&s["student_id"]), s["code"].as_str().unwrap_or(text(&s["state"])))
    };
    (
        students.iter().map(outcome).collect(),
        students.iter().map(|s| s["environment"].clone()).collect(),
    )
}

#[test]
fn a_cohort_is_declarative_and_has_an_outcome_for_each_student() {
    let world = World::new(&[("other", "")]);
    let api = &world.api;
    let (own, foreign) = (api.create("has-one", "lab"), api.create("elsewhere", "other"));
    world.platform.sql("UPDATE lab_hosts SET max_labs = 4");
    let roster = json!({ "student_ids": ["007", "has-one", "elsewhere", "008", "007", "009"] });
    let forecast = json!({ "template": "lab", "create": 3, "keep": 1, "remove": [], "conflicts": ["elsewhere"], "room": 2 });
    assert_eq!(put(&world, "?dry_run=true", &roster).expect(200), forecast);
    api.send("GET", CLASS, "").problem(404, "NOT_FOUND");

    put(&world, "", &roster).expect(200);
    let (outcomes, first) = settled(&world);
    assert_eq!(
        outcomes,
        json!([
            "007 ready",
            "has-one ready",
            "elsewhere ENVIRONMENT_EXISTS",
            "008 ready",
            "009 FLEET_FULL"
        ])
    );
    assert_eq!(
        (&first[1]["container_id"], &api.events(&first[0])[0]["actor"]),
        (&own["container_id"], &json!("instructor:1"))
    );
    put(&world, "", &roster).expect(200);
    assert_eq!(settled(&world), (outcomes, first.clone()));
    for (filter, count) in [
        ("cohort=monday", 3),
        ("template=other", 1),
        ("lab_host_id=host-1&status=running", 4),
        ("lab_host_id=x", 0),
    ] {
        assert_eq!(items(api.get(&format!("/environments?{filter}"))).len(), count, "{filter}");
    }
    put(&world, "", &json!({ "student_ids": ["007"], "template": "other" }))
        .problem(409, "COHORT_TEMPLATE_DIFFERS");

    world.platform.sql("UPDATE lab_hosts SET max_labs = NULL");
    api.destroy(&foreign).expect(200);
    world.host().docker(&["kill", text(&first[0]["container_id"])]);
    api.wait_for(&first[0], "status", "error");
    api.send("POST", &format!("{CLASS}/retry"), "").expect(200);
    let (outcomes, retried) = settled(&world);
    assert_eq!(
        outcomes,
        json!(["007 ready", "has-one ready", "elsewhere ready", "008 ready", "009 ready"])
    );
    assert_eq!(retried[0]["container_id"], first[0]["container_id"]);

    for _ in 0..2 {
        api.with("Idempotency-Key", "once").send("POST", &format!("{CLASS}/reset"), "").expect(200);
        settled(&world);
    }
    assert_eq!(api.event_types(&retried[3])[3..], ["reset", "started"]);
    for (before, after) in retried.iter().zip(settled(&world).1) {
        assert!(
            before["routing_token"] == after["routing_token"]
                && before["container_id"] != after["container_id"]
        );
    }

    // Leaving the roster costs a student their lab only when that is asked for.
    put(&world, "", &json!({ "student_ids": ["007", "008", "009", "elsewhere"] })).expect(200);
    put(&world, "", &json!({ "student_ids": ["008", "007"], "destroy_removed": true })).expect(200);
    assert_eq!(settled(&world).0, json!(["008 ready", "007 ready"]));
    api.wait_for(&retried[4], "status", "destroyed");
    assert_eq!(
        (api.read(&own)["status"].take(), api.read(&own)["cohort"].take()),
        (json!("running"), Value::Null)
    );

    api.send("DELETE", CLASS, "").expect(200);
    assert_eq!(settled(&world).0, json!(["008 ended", "007 ended"]));
    assert_eq!(api.get("/cohorts")[0]["counts"]["ended"], 2);
    wait_for_agreement(&world, "the class");
    assert_legal_history(&world);
}

#[test]
fn a_full_fleet_refuses_only_those_who_need_a_lab_and_leavers_make_room_first() {
    let world = World::new(&[]);
    world.platform.sql("UPDATE lab_hosts SET max_labs = 2");
    world.api.create("has-one", "lab");
    put(&world, "", &json!({ "student_ids": ["a", "b", "has-one", "c"] })).expect(200);
    assert_eq!(
        settled(&world).0,
        json!(["a ready", "b FLEET_FULL", "has-one ready", "c FLEET_FULL"])
    );
    put(&world, "", &json!({ "student_ids": ["c", "a"], "destroy_removed": true })).expect(200);
    assert_eq!(settled(&world).0, json!(["c ready", "a ready"]));
    wait_for_agreement(&world, "the exchange");
}

#[test]
fn nothing_is_reaped_before_a_cohorts_end_and_everything_is_then() {
    let world = World::new(&[("brief", "abandoned_after: 1h, max_lifetime: 2h")]);
    let api = &world.api;
    let end = Utc::now() + TimeDelta::days(3);
    put(
        &world,
        "",
        &json!({ "student_ids": ["a", "b", "c"], "template": "brief", "ends_at": end }),
    )
    .expect(200);
    let (labs, loner) = (settled(&world).1, api.create("loner", "brief"));
    api.act(&labs[1], "suspend").expect(200);
    world.platform.sql("UPDATE environments SET last_active_at = now() - INTERVAL '2 days'");
    api.wait_for(&loner, "status", "destroyed");

    // The end stays when it is left out, and a student who leaves starts a fresh idle clock.
    let cohort = put(&world, "", &json!({ "student_ids": ["a", "b"] })).expect(200);
    assert_eq!(settled(&world).0, json!(["a ready", "b suspended"]));
    assert_eq!(api.read(&labs[0])["destroy_at"], cohort["ends_at"]);
    let left = api.read(&labs[2]);
    assert!(left["status"] == "running" && text(&left["destroy_at"]) < text(&cohort["ends_at"]));
    let extended =
        api.send("POST", &format!("{CLASS}/extend"), r#"{"duration": "5days"}"#).expect(200);
    assert!(text(&extended["ends_at"]) > text(&cohort["ends_at"]));
    assert_eq!(api.read(&labs[1])["destroy_at"], extended["ends_at"]);

    put(&world, "", &json!({ "student_ids": ["a"], "ends_at": "2001-01-01T00:00:00Z" }))
        .problem(400, "INVALID_REQUEST");
    world
        .platform
        .sql("UPDATE cohorts SET ends_at = now(); UPDATE environments SET cohort = cohort");
    labs[..2].iter().for_each(|lab| api.wait_for_event(lab, "cohort_ended"));
    assert_eq!(settled(&world).0, json!(["a ended", "b ended"]));
    assert_eq!(
        put(&world, "", &json!({ "student_ids": ["a"] })).expect(200)["ends_at"],
        Value::Null
    );
    assert_eq!(settled(&world).0, json!(["a ready"]));
}

#[test]
fn a_cohort_is_seen_through_when_its_server_is_killed() {
    let world = World::new(&[]);
    world.platform.sql("UPDATE lab_hosts SET max_labs = 6");
    let roster =
        json!({ "student_ids": (0..400).map(|number| format!("{number:05}")).collect::<Vec<_>>() });
    std::thread::scope(|scope| {
        scope.spawn(|| world.api.try_send("PUT", CLASS, &roster.to_string()));
        until(
            "the first student",
            || world.platform.sql("SELECT count(*) FROM environments"),
            |count| count != "0",
        );
        world.platform.start_server_on(7081);
        world.platform.start_server();
    });
    settled(&world);
    let counts = world.api.get(CLASS)["counts"].take();
    assert_eq!((&counts["ready"], &counts["failed"]), (&json!(6), &json!(394)));
    wait_for_agreement(&world, "the restart");

    for (name, body) in [
        ("a b", json!({ "student_ids": ["a"] })),
        ("x", json!({ "student_ids": [] })),
        ("x", json!({ "student_ids": ["a", ""] })),
    ] {
        let path = format!("/cohorts/{}", name.replace(' ', "%20"));
        world.api.send("PUT", &path, &body.to_string()).problem(400, "INVALID_REQUEST");
    }
}
