//! A real agent with real labs: every RPC, and the routes that reach a lab.

mod rpcs;

use rootnode_tests::{
    api::{at_once, path, text},
    wait::until,
    world::World,
};
use serde_json::Value;

use self::rpcs::Controller;
use crate::{
    commands::rootnode,
    table::{FIXED, Table},
};

const LABS: [usize; 2] = [10, 100];
const QUICK_ROUNDS: usize = 21;
/// For work that starts or stops a container.
const SLOW_ROUNDS: usize = 5;
const STUDENT: &str = "worker";

/// One of its labs has kept paths.
fn host_with(labs: usize) -> World {
    let world = World::new(&[("kept", "keep: [/data]")]);
    world.api.create(STUDENT, "kept");
    // Three at a time, which is as fast as Docker goes.
    for batch in 0..(labs - 1) / 3 {
        at_once(3, |number| world.api.create(&format!("{batch}-{number}"), "lab"));
    }
    wait_for_labs(&world, labs);
    world
}

fn wait_for_labs(world: &World, labs: usize) {
    until("the labs", || world.api.get("/hosts")[0]["labs"].take(), |now| *now == labs);
}

fn worker(world: &World) -> Value {
    world.api.get(&format!("/environments?student_id={STUDENT}"))[0].take()
}

fn lab_id(environment: &Value) -> String {
    text(&environment["container_name"]).replace("rootnode-lab-", "")
}

pub fn run() -> anyhow::Result<()> {
    let (worlds, mut table) = (LABS.map(host_with), Table::default());
    let controllers = [Controller::of(&worlds[0])?, Controller::of(&worlds[1])?];
    for round in 0..QUICK_ROUNDS {
        for (side, (world, controller)) in worlds.iter().zip(&controllers).enumerate() {
            let (api, lab) = (&world.api, worker(world));
            controller.quick_calls(&mut table, side, &lab_id(&lab))?;
            table
                .time(side, "GET /environments/{id}/logs", FIXED, || api.get(&path(&lab, "/logs")));
            table.time(side, "POST /environments/{id}/probe", FIXED, || {
                api.act(&lab, "probe").expect(200)
            });
            if round < SLOW_ROUNDS {
                lifecycle(&mut table, side, world);
                controller.slow_calls(&mut table, side)?;
                api.act(&lab, "suspend").expect(200);
                controller.carry_work(&mut table, side, &lab_id(&lab), FIXED)?;
                api.act(&lab, "resume").expect(200);
            }
        }
    }
    for (side, controller) in controllers.iter().enumerate() {
        controller.canary(&mut table, side)?;
    }
    table.assert_covers(&rpcs::all());
    table.print(["A real agent", "10 labs", "100 labs"]);
    kept_work(&worlds[0], &controllers[0])
}

fn lifecycle(table: &mut Table, side: usize, world: &World) {
    let api = &world.api;
    let lab = table.time(side, "POST /environments, cold", FIXED, || api.create("passing", "lab"));
    for action in ["suspend", "resume", "reset"] {
        let route = format!("POST /environments/{{id}}/{action}");
        table.time(side, &route, FIXED, || api.act(&lab, action).expect(200));
    }
    wait_for_labs(world, LABS[side] + 1);
    table.time(side, "DELETE /environments/{id}", FIXED, || api.destroy(&lab).expect(200));
}

fn kept_work(world: &World, controller: &Controller) -> anyhow::Result<()> {
    let (api, mut table, job) = (&world.api, Table::default(), "with the bytes");
    for round in 0..SLOW_ROUNDS {
        for (side, megabytes) in [1, 10].into_iter().enumerate() {
            let (lab, bytes) = (worker(world), megabytes << 20);
            world.host().exec(&lab, &format!("head -c {bytes} /dev/urandom >/data/progress.db"));
            api.act(&lab, "suspend").expect(200);
            controller.carry_work(&mut table, side, &lab_id(&lab), job)?;
            let reset = "POST /environments/{id}/reset, of a suspended lab";
            table.time(side, reset, job, || api.act(&lab, "reset").expect(200));
            wait_for_labs(world, LABS[0]);
            let download = format!("work download {STUDENT} -o {round}-{side}.tar");
            table.time(side, "rootnode work download", job, || rootnode(world, &download));
        }
    }
    table.print(["Kept work", "1 MB", "10 MB"]);
    Ok(())
}
