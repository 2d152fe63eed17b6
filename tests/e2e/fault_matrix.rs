//! Every operation, at every step on the host, meets every kind of fault: once, or until it is mended.

use std::thread;

use rand::seq::SliceRandom;
use rootnode_tests::{
    api::{Api, Reply, items, path},
    wait::until,
    world::World,
};
use serde_json::{Value, json};

use crate::{
    faults::{self, Armed, Fault, INSPECT, NFT, Seams},
    invariants::{assert_legal_history, wait_for_agreement},
    sample,
};

const START: [&str; 3] = [INSPECT, "POST */start", "POST */wait"];
const MAKE: [&str; 5] = [
    "GET */images/with-volume*",
    "POST */networks/create",
    "POST */containers/create",
    "PUT */archive",
    NFT,
];
const STOP: [&str; 2] = [INSPECT, "POST */stop"];
const SAVE_AND_REMOVE: [&str; 2] = ["GET */archive", "DELETE */containers/*"];
const REMOVE: [&str; 2] = ["DELETE */containers/*", "DELETE */networks/*"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    FailBefore,
    FailAfter,
    /// The call never answers, and takes effect after the lab is destroyed.
    Hang,
    KillAgentBefore,
    KillAgentAfter,
    KillServer,
    KeepFailing,
    KeepHanging,
}

const TROUBLES: [Trouble; 8] = [
    Trouble::FailBefore,
    Trouble::FailAfter,
    Trouble::Hang,
    Trouble::KillAgentBefore,
    Trouble::KillAgentAfter,
    Trouble::KillServer,
    Trouble::KeepFailing,
    Trouble::KeepHanging,
];

#[derive(Debug)]
struct Case<'a> {
    operation: &'a str,
    /// The template has `keep`.
    keeps: bool,
    step: &'a str,
    trouble: Trouble,
}

impl Case<'_> {
    fn lasts(&self) -> bool {
        matches!(self.trouble, Trouble::KeepFailing | Trouble::KeepHanging)
    }

    /// A lasting fault uses its budgets up, so it gets short ones.
    fn template(&self) -> &'static str {
        if self.lasts() { "hasty" } else { "patient" }
    }

    fn wanted(&self) -> &'static str {
        match self.operation {
            "destroy" => "destroyed",
            "suspend" => "suspended",
            _ => "running",
        }
    }

    fn send(&self, api: &Api, lab: &Value) -> anyhow::Result<Reply> {
        match self.operation {
            "create" => {
                let body = json!({ "student_id": "s", "template": self.template() });
                api.try_send("POST", "/environments", &body.to_string())
            }
            "destroy" => api.try_send("DELETE", &path(lab, ""), ""),
            operation => api.try_send("POST", &path(lab, &format!("/{operation}")), ""),
        }
    }

    fn arm(&self, seams: &Seams) -> Armed {
        let fault = match self.trouble {
            Trouble::FailBefore | Trouble::KeepFailing => Fault::FailBefore,
            Trouble::FailAfter => Fault::FailAfter,
            Trouble::KillAgentAfter => Fault::HoldAfter,
            _ => Fault::HoldBefore,
        };
        if self.lasts() { seams.arm_lasting(self.step, fault) } else { seams.arm(self.step, fault) }
    }

    /// Ends once the request has had its answer, which no fault may hold up for ever.
    fn meet(&self, world: &World, api: &Api, lab: &Value, armed: &Armed) {
        thread::scope(|scope| {
            let request = scope.spawn(|| self.send(api, lab));
            armed.wait_until_fired();
            match self.trouble {
                Trouble::KillAgentBefore | Trouble::KillAgentAfter => world.host().start_agent(),
                Trouble::KillServer => {
                    world.platform.kill_server();
                    armed.release();
                    world.platform.start_server();
                }
                Trouble::KeepFailing | Trouble::KeepHanging => {
                    let lab = request.join().unwrap().unwrap().body;
                    let explained = |now: &Value| {
                        let done = now["status"] == self.wanted() && self.operation != "suspend";
                        done || now["error_code"].is_string() || now["blocked_since"].is_string()
                    };
                    until("the cause", || world.api.read(&lab), explained);
                }
                _ => {}
            }
        });
    }

    fn run(&self, world: &World, seams: &Seams) {
        let (case, operation) = (format!("{self:?}"), self.operation);
        println!("{case}");
        let (api, host) = (world.api.with("Idempotency-Key", &case), world.host());
        let (mut lab, note) = (Value::Null, uuid::Uuid::new_v4().to_string());
        if operation != "create" {
            lab = world.api.create("s", self.template());
            host.exec(&lab, &format!("echo {note} >/data/note"));
        }
        if operation == "resume" {
            api.no_wait().act(&lab, "suspend").expect(202);
            wait_for_agreement(world, "the suspend");
        }
        let armed = self.arm(seams);
        self.meet(world, &api, &lab, &armed);
        if self.trouble != Trouble::Hang {
            armed.release();
        }
        if self.trouble == Trouble::KeepHanging {
            armed.wait_until_landed();
        }
        wait_for_agreement(world, &case);

        // Only a start or a save that Docker refuses may fail. All else is seen through.
        let live =
            items(api.get("/environments")).pop().unwrap_or(json!({ "status": "destroyed" }));
        let refused =
            self.lasts() || matches!(self.trouble, Trouble::FailBefore | Trouble::FailAfter);
        let failed = live["status"] == "error" && self.wanted() == "running"
            || live["error_code"] == "SAVE_FAILED";
        assert!(live["status"] == self.wanted() || refused && failed, "{case}: {live:#}");
        let repeat = self.send(&api, &lab).unwrap();
        assert!(repeat.status < 300 || failed, "{case}: {repeat:#?}");

        world.api.wait_until_healthy();
        if self.keeps || matches!(operation, "suspend" | "resume") {
            let again = if operation == "destroy" {
                api.wait_for(&lab, "status", "destroyed");
                world.api.create("s", self.template())
            } else {
                api.act(&lab, "resume").expect(200)
            };
            assert_eq!(host.exec(&again, "cat /data/note"), note, "{case}");
        }
        for live in items(api.get("/environments")) {
            api.no_wait().destroy(&live).expect(202);
            api.wait_for(&live, "status", "destroyed");
        }
        armed.release();
        if self.trouble == Trouble::Hang && self.step != NFT {
            armed.wait_until_landed();
        }
        wait_for_agreement(world, &case);
    }
}

fn run_matrix(operation: &str, keeps: bool, steps: &[&[&str]]) {
    // With `files`, every new lab has an archive put into it. With `keep`, that is the student's work.
    let contents = if keeps { "keep: [/data]" } else { "files: { /etc/motd: hello }" };
    let patient = format!("image: with-volume, {contents}");
    let hasty = format!("{patient}, startup_budget: 15s, teardown_budget: 1s, stop_grace: 1s");
    let mut world = World::new(&[("patient", &patient), ("hasty", &hasty)]);
    world.expected_error = Some("no lab starts without the firewall");
    world.host().import_with_volume();
    world.host().reconfigure_agent(&[("ROOTNODE_DOCKER_TIMEOUT", "3s")]);
    let seams = faults::interpose(&world);
    let (mut steps, mut rng) = (steps.concat(), sample::rng());
    for trouble in TROUBLES {
        steps.shuffle(&mut rng);
        let possible = steps.iter().filter(|step| (**step, trouble) != (NFT, Trouble::KeepHanging));
        for step in possible.take(if sample::soak() { usize::MAX } else { 1 }) {
            Case { operation, keeps, step, trouble }.run(&world, &seams);
        }
    }
    assert_legal_history(&world);
}

#[test]
fn create_survives_every_fault() {
    run_matrix("create", false, &[&MAKE, &START]);
}

#[test]
fn reset_survives_every_fault() {
    run_matrix("reset", false, &[&MAKE, &START, &STOP[1..], &REMOVE]);
}

#[test]
fn kept_work_survives_every_fault_of_a_reset() {
    run_matrix("reset", true, &[&STOP, &SAVE_AND_REMOVE, &["PUT */archive", "POST */start"]]);
}

#[test]
fn suspend_survives_every_fault() {
    run_matrix("suspend", false, &[&STOP]);
}

#[test]
fn resume_survives_every_fault() {
    run_matrix("resume", false, &[&START]);
}

#[test]
fn destroy_survives_every_fault() {
    run_matrix("destroy", false, &[&STOP, &REMOVE, &[NFT]]);
}

#[test]
fn kept_work_survives_every_fault_of_a_destroy() {
    run_matrix("destroy", true, &[&STOP, &SAVE_AND_REMOVE]);
}
