//! Every operation, at every step on the host, meets every kind of fault.

use std::thread;

use rand::seq::SliceRandom;
use rootnode_tests::{
    api::{Api, Reply, items, path},
    world::World,
};
use serde_json::{Value, json};

use crate::{
    faults::{self, Fault, INSPECT, NFT, Seams},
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
}

const TROUBLES: [Trouble; 6] = [
    Trouble::FailBefore,
    Trouble::FailAfter,
    Trouble::Hang,
    Trouble::KillAgentBefore,
    Trouble::KillAgentAfter,
    Trouble::KillServer,
];

fn send(api: &Api, operation: &str, lab: &Value) -> anyhow::Result<Reply> {
    match operation {
        "create" => {
            api.try_send("POST", "/environments", r#"{"student_id": "s", "template": "full"}"#)
        }
        "destroy" => api.try_send("DELETE", &path(lab, ""), ""),
        _ => api.try_send("POST", &path(lab, &format!("/{operation}")), ""),
    }
}

fn run_case(world: &World, seams: &Seams, operation: &str, step: &str, trouble: Trouble) {
    let case = format!("{operation} meeting {trouble:?} at {step}");
    println!("{case}");
    let (api, host) = (world.api.with("Idempotency-Key", &case), world.host());
    let mut lab = Value::Null;
    if operation != "create" {
        lab = world.api.create("s", "full");
        host.exec(&lab, "echo mine >/data/note");
    }
    if operation == "resume" {
        api.act(&lab, "suspend").expect(200);
    }
    let armed = seams.arm(
        step,
        match trouble {
            Trouble::FailBefore => Fault::FailBefore,
            Trouble::FailAfter => Fault::FailAfter,
            Trouble::KillAgentAfter => Fault::HoldAfter,
            Trouble::Hang | Trouble::KillAgentBefore | Trouble::KillServer => Fault::HoldBefore,
        },
    );
    thread::scope(|scope| {
        scope.spawn(|| send(&api, operation, &lab));
        armed.wait_until_fired();
        match trouble {
            Trouble::KillAgentBefore | Trouble::KillAgentAfter => host.start_agent(),
            Trouble::KillServer => {
                world.platform.kill_server();
                armed.release();
                world.platform.start_server();
            }
            _ => {}
        }
    });
    if trouble != Trouble::Hang {
        armed.release();
    }
    wait_for_agreement(world, &case);

    // Only a step of a start that Docker refuses may end in `error`. All else is seen through.
    let live = items(api.get("/environments"));
    let status = live.first().map_or(json!("destroyed"), |live| live["status"].clone());
    let wanted = match operation {
        "destroy" => "destroyed",
        "suspend" => "suspended",
        _ => "running",
    };
    let may_fail =
        wanted == "running" && matches!(trouble, Trouble::FailBefore | Trouble::FailAfter);
    assert!(status == wanted || may_fail && status == "error", "{case}: {live:#?}");
    let repeat = send(&api, operation, &lab).unwrap();
    assert!(repeat.status < 300 || status == "error", "{case}: {repeat:#?}");
    if matches!(operation, "suspend" | "resume") {
        api.act(&lab, "resume").expect(200);
        assert_eq!(host.exec(&lab, "cat /data/note"), "mine", "{case}");
    }

    live.iter().for_each(|live| drop(api.destroy(live).expect(200)));
    armed.release();
    if trouble == Trouble::Hang && step != NFT {
        armed.wait_until_landed();
    }
    wait_for_agreement(world, &case);
}

fn run_matrix(operation: &str, steps: &[&[&str]]) {
    let world = World::new(&[("full", "image: with-volume, files: { /etc/motd: hello }")]);
    world.host().import_with_volume();
    world.host().reconfigure_agent(&[("ROOTNODE_DOCKER_TIMEOUT", "3s")]);
    let seams = faults::interpose(&world);
    let (mut steps, mut rng) = (steps.concat(), sample::rng());
    for trouble in TROUBLES {
        steps.shuffle(&mut rng);
        for step in steps.iter().take(if sample::soak() { usize::MAX } else { 1 }) {
            run_case(&world, &seams, operation, step, trouble);
        }
    }
    assert_legal_history(&world);
}

#[test]
fn create_survives_every_fault() {
    run_matrix("create", &[&MAKE, &START]);
}

#[test]
fn reset_survives_every_fault() {
    run_matrix("reset", &[&MAKE, &START, &STOP[1..], &REMOVE]);
}

#[test]
fn suspend_survives_every_fault() {
    run_matrix("suspend", &[&STOP]);
}

#[test]
fn resume_survives_every_fault() {
    run_matrix("resume", &[&START]);
}

#[test]
fn destroy_survives_every_fault() {
    run_matrix("destroy", &[&STOP, &REMOVE, &[NFT]]);
}
