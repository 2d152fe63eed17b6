//! Times every route, command and RPC at a usual size and at ten times that, as Markdown tables.
//!
//! Arguments pick parts from [`PARTS`]. With none, all run.

mod agent;
mod commands;
mod cut_off;
mod fleet;
mod routes;
mod simulated;
mod table;

use fleet::Fleet;

const PARTS: [&str; 5] = ["idle", "routes", "commands", "agent", "cut-off"];

fn main() -> anyhow::Result<()> {
    let [idle, routes, commands, agent, cut_off] = rootnode_tests::bench::chosen(PARTS)?;

    if idle || routes || commands {
        let fleets = [Fleet::new(1)?, Fleet::new(10)?];
        println!("Simulated agents. Usual: {}. Ten times: {}.\n", fleets[0], fleets[1]);
        if idle {
            fleet::print_idle(&fleets);
        }
        if routes {
            routes::run(&fleets);
        }
        if commands {
            commands::run(&fleets)?;
        }
    }
    if agent {
        agent::run()?;
    }
    if cut_off {
        cut_off::run();
    }
    Ok(())
}
