//! Every HTTP route, on simulated agents.

use std::time::Instant;

use rootnode_tests::{
    api::{items, text},
    wait::until,
};
use serde_json::{Value, json};

use crate::{
    fleet::{Fleet, HOST, NOWHERE, STUDENT},
    table::{FIXED, Table, filled},
};

const ROUNDS: usize = 21;
const EXTENSION: &str = r#"{"duration": "8h"}"#;

pub fn run(fleets: &[Fleet; 2]) {
    let mut table = Table::default();
    let mut each = |rounds, group: fn(&mut Caller, &str)| {
        fleets.iter().for_each(Fleet::wait_for_rest);
        for round in 0..rounds {
            for (side, fleet) in fleets.iter().enumerate() {
                group(&mut Caller { table: &mut table, side, fleet }, &format!("route-{round}"));
            }
        }
    };
    each(ROUNDS, warm);
    each(ROUNDS, environment);
    each(ROUNDS, lists);
    each(ROUNDS, work_and_keys);
    each(ROUNDS, hosts);
    each(1, cohort);
    each(1, |caller, _| {
        let host = caller.fleet.lost_host();
        caller.call("POST /hosts/{id}/write-off", &[&host], FIXED);
    });

    let document = fleets[0].world.api.get("/openapi.json");
    let mut routes = Vec::new();
    for (path, methods) in document["paths"].as_object().expect("paths") {
        let methods = methods.as_object().expect("methods").keys();
        routes.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    table.assert_covers(&routes);
    table.print(["Route", "Usual", "Ten times"]);
}

struct Caller<'a> {
    table: &'a mut Table,
    side: usize,
    fleet: &'a Fleet,
}

impl Caller<'_> {
    fn call(&mut self, route: &str, values: &[&str], job: &'static str) -> Value {
        self.send(route, values, "", job)
    }

    fn send(&mut self, route: &str, values: &[&str], body: &str, job: &'static str) -> Value {
        let request = filled(route, values);
        let (method, path) = request.split_once(' ').expect("a method and a path");
        let send = || self.fleet.world.api.send(method, path, body);
        let reply = self.table.time(self.side, route, job, send);
        assert!(reply.status < 300, "{request}: {reply:?}");
        reply.body
    }

    /// A cohort's route answers within 2 s regardless, so this times it until all are in `state`.
    fn settle(&mut self, route: &str, name: &str, body: &str, state: &str, job: &'static str) {
        let (api, request) = (&self.fleet.world.api, filled(route, &[name]));
        let (method, path) = request.split_once(' ').expect("a method and a path");
        let (students, began) = (self.fleet.roster(name).len(), Instant::now());
        let mut first = Some(api.send(method, path, body).expect(200));
        let counts = || {
            let listed = || {
                let mut cohorts = items(api.get("/cohorts")).into_iter();
                cohorts.find(|cohort| cohort["name"] == name).expect("the cohort")
            };
            first.take().unwrap_or_else(listed)["counts"].take()
        };
        until(route, counts, |counts| counts[state] == students);
        self.table.add(self.side, route, job, began);
        self.fleet.wait_for_rest();
    }
}

fn warm(caller: &mut Caller, name: &str) {
    let body = json!({ "student_id": format!("warm-{name}"), "template": "warm" }).to_string();
    caller.send("POST /environments, warm", &[], &body, FIXED);
}

fn environment(caller: &mut Caller, student: &str) {
    let body = json!({ "student_id": student }).to_string();
    let created = caller.send("POST /environments, cold", &[], &body, "with the hosts");
    let id = &[text(&created["environment_id"])];
    caller.send("POST /environments/{id}/extend", id, EXTENSION, FIXED);
    for route in [
        "GET /environments/{id}",
        "GET /environments/{id}/events",
        "GET /environments/{id}/egress",
        "GET /environments/{id}/logs",
        "POST /environments/{id}/probe",
        "POST /environments/{id}/activity",
        "POST /environments/{id}/rotate-token",
        "POST /environments/{id}/suspend",
        "POST /environments/{id}/resume",
    ] {
        caller.call(route, id, FIXED);
    }
    caller.call("POST /environments/{id}/reset, cold", id, "with the hosts");
    caller.call("DELETE /environments/{id}", id, FIXED);
}

fn lists(caller: &mut Caller, _: &str) {
    caller.call("GET /environments, a page of 500", &[], FIXED);
    caller.call("GET /environments?student_id={id}", &[STUDENT], FIXED);
    caller.call("GET /environments?lab_host_id={id}", &[HOST], FIXED);
    caller.call("GET /environments?template={name}, a rare one", &["warm"], FIXED);
    caller.call("GET /environments?status={status}, a rare one", &["suspended"], FIXED);
    for route in ["GET /hosts", "GET /health", "GET /pools"] {
        caller.call(route, &[], "with the hosts");
    }
    caller.call("GET /orphans", &[], "with the orphans");
    caller.call("GET /egress", &[], "with the refusals");
    caller.call("GET /openapi.json", &[], FIXED);
}

fn work_and_keys(caller: &mut Caller, name: &str) {
    let student = &caller.fleet.student_with_work();
    caller.call("GET /students/{student_id}/work", &[student], FIXED);
    caller.call("GET /students/{student_id}/work/{template}", &[student, "lab"], FIXED);
    caller.call("DELETE /students/{student_id}/work/{template}", &[student, "lab"], FIXED);
    caller.send("POST /keys", &[], &json!({ "name": name, "role": "read" }).to_string(), FIXED);
    caller.call("GET /keys", &[], FIXED);
    caller.call("POST /keys/{name}/rotate", &[name], FIXED);
    caller.call("DELETE /keys/{name}", &[name], FIXED);
}

fn hosts(caller: &mut Caller, name: &str) {
    caller.send("PUT /hosts/{id}", &[name], &json!({ "endpoint": NOWHERE }).to_string(), FIXED);
    caller.call("DELETE /hosts/{id}", &[name], FIXED);
    for route in [
        "POST /hosts/{id}/disable",
        "POST /hosts/{id}/drain",
        "POST /hosts/{id}/enable",
        "GET /hosts/{id}/doctor",
    ] {
        caller.call(route, &[HOST], FIXED);
    }
    let [host, lab] = &caller.fleet.orphan();
    caller.call("DELETE /orphans/{lab_host_id}/{lab_id}", &[host, lab], FIXED);
}

fn cohort(caller: &mut Caller, name: &str) {
    let (job, cold) = ("with the students", "with the students and hosts");
    let roster = json!({ "student_ids": caller.fleet.roster(name) }).to_string();
    caller.settle("PUT /cohorts/{name}, cold, until all run", name, &roster, "ready", cold);
    for _ in 0..3 {
        caller.send("PUT /cohorts/{name}?dry_run=true", &[name], &roster, job);
        caller.send("PUT /cohorts/{name}, unchanged", &[name], &roster, job);
        caller.call("GET /cohorts", &[], job);
        caller.call("GET /cohorts/{name}", &[name], job);
        caller.send("POST /cohorts/{name}/extend", &[name], EXTENSION, job);
    }
    caller.settle("POST /cohorts/{name}/reset, cold, until all run", name, "", "ready", cold);
    caller.settle("DELETE /cohorts/{name}, until all are gone", name, "", "ended", job);

    let roster = json!({ "student_ids": caller.fleet.roster("full"), "template": "huge" });
    caller.settle(
        "PUT /cohorts/{name}, refused by a full fleet",
        "full",
        &roster.to_string(),
        "failed",
        job,
    );
    caller.settle("POST /cohorts/{name}/retry, refused again", "full", "", "failed", job);
}
