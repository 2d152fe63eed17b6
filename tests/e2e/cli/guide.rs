//! docs/class-guide.md, pasted word for word beside what `deploy/dev.sh` runs.

use std::{fs, os::unix::fs::symlink};

use nix::sys::signal::Signal;
use rootnode_tests::{
    command::command,
    wait::{until, until_ok},
    world::{Machine, Scratch},
};

use super::desk::{Desk, row};
use crate::manual::blocks;

const GUIDE: &str = include_str!("../../../docs/class-guide.md");

#[test]
fn the_guide_runs_a_class() {
    let scratch = Scratch::new();
    let machine = Machine::boot(&scratch.path().join("laptop"));
    let desk = Desk::at(&machine);
    fs::create_dir(desk.dir.join("target")).unwrap();
    symlink("/run/bin", desk.dir.join("target/release")).unwrap();
    machine.start("dev", command("/run/bin/rootnode-dev", ["--dir"]).arg(desk.dir.join(".dev")));
    until_ok("the env file", || fs::metadata(desk.dir.join(".dev/env")));

    let headings = GUIDE.lines().filter_map(|line| line.strip_prefix("## "));
    let pasted: Vec<_> = headings.flat_map(|at| blocks("class-guide.md", at, "sh")).collect();
    assert_eq!(pasted.len(), GUIDE.matches("```sh").count());
    // A new user's shell has only what the guide puts there.
    let fresh = "PATH=${PATH#/run/bin:}; unset ROOTNODE_URL ROOTNODE_KEY";
    let printed = desk.sh(&format!("{fresh}\n{}", pasted.concat()));

    assert_eq!(row(&printed, "class")[2..4], ["4", "4"], "a full pool");
    for expected in
        ["3 class labs to create", "): 3 ready", "Stand-in lab", "): 4 ready", "): 4 ended"]
    {
        assert!(printed.contains(expected), "no {expected:?} in\n{printed}");
    }
    let look = |command| desk.sh(&format!("set -a; . .dev/env; rootnode {command}"));
    assert_eq!(look("env list").lines().count(), 2, "the header and the demo lab");
    assert_eq!(look("work list 007 --json"), "[]\n");
    until("the pool to go", || look("hosts --json | jq '.[0].labs'"), |labs| labs == "1\n");
    assert!(machine.stop("dev", Signal::SIGINT));
}
