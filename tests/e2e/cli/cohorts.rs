//! From a roster to links, and what can go wrong on the way.

use rootnode_tests::{
    api::{items, text},
    wait::until,
    world::World,
};
use serde_json::{Value, json};

use super::desk::{Desk, row};

/// Leaves the host room for this many labs.
fn limit_room(world: &World, labs: u32) {
    world.platform.sql(&format!("UPDATE lab_hosts SET max_labs = {labs}"));
}

fn containers(cohort: &Value) -> Vec<Value> {
    let students = items(cohort["students"].clone());
    students.iter().map(|student| student["environment"]["container_id"].clone()).collect()
}

#[test]
fn a_spreadsheets_roster_becomes_links_that_read_back_as_the_same_class() {
    let world = World::new(&[]);
    let desk = Desk::at(&world.platform.machine);
    let export = "\u{feff}sep=;\r\nSpring class;\r\nName;STUDENT ID\r\n1, Student;007\r\n;\r\n\
                  2, Student;=1+1\r\n3, Student;é3\r\n1, Student;007\r\n";
    let utf16: Vec<u8> = export.encode_utf16().flat_map(u16::to_le_bytes).collect();
    desk.write("roster.csv", &utf16);
    let up = "rootnode cohort up monday --roster";

    desk.write("rounded.csv", "id\n007\n1.23E+11\n");
    desk.refuses(2, &format!("{up} rounded.csv"), "rounded.csv: line 3");
    desk.refuses(2, &format!("{up} absent.csv"), "absent.csv: No such file");
    desk.refuses(2, &format!("{up} /dev/zero"), "16 MiB");
    desk.refuses(2, &format!("{up} roster.csv --links roster.csv"), "not replaced");
    desk.refuses(2, &format!("{up} roster.csv --links absent/links.csv"), "Cannot write");
    desk.refuses(2, &format!("{up} roster.csv --ends '2020-01-01 09:00'"), "has passed");
    let plan = desk.exits(0, &format!("{up} roster.csv --dry-run"));
    assert!(plan.out.starts_with("3 lab labs to create"), "{plan:?}");
    assert!(plan.err.contains("\"007\" (lines 4 and 8)"), "{plan:?}");
    assert_eq!(desk.json("cohort list"), json!([]));
    assert_eq!(desk.sh("ls -A"), "roster.csv\nrounded.csv\n");

    let printed = desk.exits(0, &format!("{up} roster.csv --ends 8h"));
    assert!(printed.out.ends_with("): 3 ready\n") && !printed.err.contains('\x1b'), "{printed:?}");
    assert_eq!(desk.sh("stat -c %a monday-links.csv"), "600\n");
    let first = desk.json("cohort status monday");
    let links = desk.read("monday-links.csv");
    let lines = links.lines().skip(1).zip(["007", "'=1+1", "é3"]);
    for (index, (line, id)) in lines.enumerate() {
        let url = text(&first["students"][index]["environment"]["url"]);
        assert!(line.starts_with(&format!("{id},{url},ready,")), "{links}");
    }
    assert_eq!(desk.sh("rootnode cohort links monday"), links);
    let again = desk.json("cohort up monday --roster monday-links.csv");
    assert_eq!((containers(&again), &again["ends_at"]), (containers(&first), &first["ends_at"]));
    assert_eq!(desk.read("monday-links.csv"), links);
    desk.refuses(2, &format!("echo 7 | {up} -"), "dropped the leading zeros");
    desk.refuses(4, "echo 007 | rootnode cohort up other --roster - --dry-run", "cannot join");

    for change in ["reset monday", "end monday", "up monday --roster <(echo 007) --destroy-removed"]
    {
        desk.refuses(8, &format!("echo y | rootnode cohort {change}"), "--yes");
    }
    assert!(desk.types(8, "rootnode cohort end monday", "n").contains("destroys 3 labs of monday"));
    assert_eq!(containers(&desk.json("cohort status monday")), containers(&first));
    assert!(desk.types(0, "rootnode cohort reset monday", "y").contains("/3 "), "a progress bar");
    let fresh = containers(&desk.json("cohort status monday"));
    assert!(fresh.iter().all(|container| !containers(&first).contains(container)));

    assert_ne!(desk.json("cohort extend monday 3days")["ends_at"], first["ends_at"]);
    desk.sh(&format!("echo 007 | {up} - --destroy-removed --yes"));
    until("the others to go", || items(desk.json("env list")).len(), |left| *left == 1);
    assert_eq!(desk.json("cohort end monday --yes")["students"][0]["state"], "ended");
    assert!(!desk.sh("rootnode cohort links monday").contains("http"));
}

#[test]
fn a_roster_of_5000_gives_each_student_an_outcome() {
    let world = World::new(&[]);
    let desk = Desk::at(&world.platform.machine);
    limit_room(&world, 2);
    let ids: Vec<_> = (1..=5000).map(|number| format!("{number:08}")).collect();
    let rows: String = ids.iter().map(|id| format!("\"{id}, Student\",{id}\r\n")).collect();
    desk.write("roster.csv", format!("Name,Student ID\r\n{rows}"));

    let up = "rootnode cohort up all --roster roster.csv";
    desk.refuses(7, &format!("{up} --dry-run"), "4998 students would get no lab");
    let printed = desk.exits(7, up);
    assert!(
        printed.out.starts_with("all (lab): 2 ready, 4998 failed\nFLEET_FULL: "),
        "{printed:?}"
    );
    assert!(printed.out.lines().count() < 5, "a summary");
    let links = desk.read("all-links.csv");
    let listed: Vec<_> = links.lines().skip(1).filter_map(|line| line.split(',').next()).collect();
    assert_eq!(listed, ids);
    assert_eq!(links.matches(",failed,FLEET_FULL,").count(), 4998);
    assert_eq!(row(&desk.sh("rootnode cohort status all"), "00005000")[1], "failed");
}

#[test]
fn a_class_that_is_slow_refused_broken_or_cannot_be_saved_says_so() {
    let slow = "env: { BOOT_DELAY_MS: 600000 }, stop_grace: 100ms";
    let broken = format!("{slow}, startup_budget: 1s");
    let world = World::new(&[
        ("slow", slow),
        ("broken", &broken),
        ("kept", "keep: [/data], keep_max_mb: 1"),
    ]);
    let desk = Desk::at(&world.platform.machine);
    let up = |name: &str| {
        format!("echo {name}1 | rootnode cohort up {name} --template {name} --roster -")
    };

    desk.refuses(9, &format!("{} --timeout 1ms", up("slow")), "goes on for 1 student");
    assert!(desk.read("slow-links.csv").contains(",starting,"));
    desk.sh(&format!("{} --no-wait", up("slow")));
    assert!(desk.exits(1, &up("broken")).out.contains("STARTUP_BUDGET_EXCEEDED: broken1"));

    limit_room(&world, 0);
    desk.refuses(7, &up("kept"), "rootnode cohort retry kept");
    limit_room(&world, 9);
    assert!(desk.sh("rootnode cohort retry kept").ends_with("1 ready\n"));
    assert_eq!(items(desk.json("env list --cohort kept")).len(), 1);
    let lab = desk.json("env show kept1");
    world.host().exec(&lab, "mkdir -p /data; head -c 2000000 /dev/urandom >/data/large");
    desk.refuses(1, "rootnode cohort end kept --yes", "--discard-work");
    assert_eq!(desk.json("cohort end kept --yes --discard-work")["students"][0]["state"], "ended");
}
