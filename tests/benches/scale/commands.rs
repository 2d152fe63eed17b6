//! Every `rootnode` command, on simulated agents. A figure includes starting the program.

use rootnode_tests::{
    command::{build_dir, command, run as run_to_end},
    world::{KEY, World},
};

use crate::{
    fleet::{Fleet, HOST, NOWHERE},
    table::{FIXED, Table, filled},
};

const ROUNDS: usize = 7;

/// Runs the CLI on the platform's network, in the platform's directory.
pub fn rootnode(world: &World, arguments: &str) -> String {
    let machine = &world.platform.machine;
    let mut cli = command(build_dir().join("rootnode"), arguments.split_whitespace());
    cli.env_clear().env("ROOTNODE_URL", "http://127.0.0.1:7080").env("ROOTNODE_KEY", KEY);
    machine.network.enter(|| run_to_end(cli.current_dir(&machine.dir))).expect("rootnode succeeds")
}

pub fn run(fleets: &[Fleet; 2]) -> anyhow::Result<()> {
    let mut table = Table::default();
    for fleet in fleets {
        let roster = format!("Student ID\n{}\n", fleet.roster("class").join("\n"));
        std::fs::write(fleet.world.platform.machine.dir.join("roster.csv"), roster)?;
    }
    let mut each = |rounds, group: fn(&mut Desk, &str)| {
        fleets.iter().for_each(Fleet::wait_for_rest);
        for round in 0..rounds {
            for (side, fleet) in fleets.iter().enumerate() {
                group(&mut Desk { table: &mut table, side, fleet }, &format!("command-{round}"));
            }
        }
    };
    each(ROUNDS, environment);
    each(3, lists);
    each(ROUNDS, work_and_keys);
    each(ROUNDS, hosts);
    each(1, cohort);
    each(1, |desk, _| {
        let host = desk.fleet.lost_host();
        desk.enter("host write-off {id}", &[&host], FIXED);
    });
    table.assert_covers(&commands_under(&fleets[0].world, ""));
    table.print(["`rootnode`", "Usual", "Ten times"]);
    Ok(())
}

/// Every command that `--help` leads to.
fn commands_under(world: &World, parent: &str) -> Vec<String> {
    let help = rootnode(world, &format!("{parent} --help"));
    let Some((_, listed)) = help.split_once("Commands:\n") else {
        return vec![parent.trim().into()];
    };
    let lines = listed.lines().take_while(|line| !line.is_empty());
    let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names = names.filter(|name| !["", "help"].contains(name));
    names.flat_map(|name| commands_under(world, &format!("{parent} {name}"))).collect()
}

struct Desk<'a> {
    table: &'a mut Table,
    side: usize,
    fleet: &'a Fleet,
}

impl Desk<'_> {
    fn enter(&mut self, command: &str, values: &[&str], job: &'static str) {
        let arguments = filled(command, values) + " --yes";
        self.table.time(self.side, command, job, || rootnode(&self.fleet.world, &arguments));
    }
}

fn environment(desk: &mut Desk, student: &str) {
    desk.enter("env create {student}, cold", &[student], "with the hosts");
    for verb in ["show", "events", "logs", "probe", "rotate-link", "suspend", "resume"] {
        desk.enter(&format!("env {verb} {{student}}"), &[student], FIXED);
    }
    desk.enter("env extend {student} 8h", &[student], FIXED);
    desk.enter("egress {student}", &[student], FIXED);
    desk.enter("env reset {student}, cold", &[student], "with the hosts");
    desk.enter("env destroy {student}", &[student], FIXED);
}

fn lists(desk: &mut Desk, _: &str) {
    desk.enter("env list", &[], "with the environments");
    for command in ["hosts", "pools", "doctor"] {
        desk.enter(command, &[], "with the hosts");
    }
    desk.enter("orphans", &[], "with the orphans");
    desk.enter("egress", &[], "with the refusals");
    desk.enter("completions bash", &[], FIXED);
}

fn work_and_keys(desk: &mut Desk, name: &str) {
    let student = &desk.fleet.student_with_work();
    desk.enter("work list {student}", &[student], FIXED);
    desk.enter("work download {student} -o {file}", &[student, name], FIXED);
    desk.enter("work delete {student}", &[student], FIXED);
    desk.enter("keys create {name} --role read", &[name], FIXED);
    desk.enter("keys list", &[], FIXED);
    desk.enter("keys rotate {name}", &[name], FIXED);
    desk.enter("keys revoke {name}", &[name], FIXED);
}

fn hosts(desk: &mut Desk, name: &str) {
    desk.enter("host set {id} --endpoint {url}", &[name, NOWHERE], FIXED);
    desk.enter("host remove {id}", &[name], FIXED);
    for command in ["host disable {id}", "host drain {id}", "host enable {id}", "doctor {host}"] {
        desk.enter(command, &[HOST], FIXED);
    }
    let [host, lab] = &desk.fleet.orphan();
    desk.enter("orphans remove {host} {lab}", &[host, lab], FIXED);
}

fn cohort(desk: &mut Desk, name: &str) {
    let (job, cold) = ("with the students", "with the students and hosts");
    desk.enter("cohort up {name} --roster {file}, cold", &[name, "roster.csv"], cold);
    for _ in 0..3 {
        desk.enter("cohort up {name} --roster {file} --dry-run", &[name, "roster.csv"], job);
        desk.enter("cohort list", &[], job);
        desk.enter("cohort status {name}", &[name], job);
        desk.enter("cohort links {name}", &[name], job);
        desk.enter("cohort extend {name} 8h", &[name], job);
        desk.enter("cohort retry {name}, with none failed", &[name], job);
    }
    desk.enter("cohort reset {name}, cold", &[name], cold);
    desk.fleet.wait_for_rest();
    desk.enter("cohort end {name}", &[name], job);
}
