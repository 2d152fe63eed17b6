//! The idle clock. Time is moved by editing rows, not waited out.

use chrono::{DateTime, TimeDelta, Utc};
use nix::sys::signal::Signal;
use rootnode_tests::{
    api::{path, text},
    wait::until,
    world::{DATABASE, World, policy},
};
use serde_json::{Value, json};

use crate::invariants::{assert_legal_history, wait_for_agreement};

const REAPED: (&str, &str) = ("reaped", "idle_after: 30m, abandoned_after: 2h");

fn time(environment: &Value, field: &str) -> DateTime<Utc> {
    text(&environment[field]).parse().unwrap()
}

fn move_back(world: &World, lab: &Value, column: &str, by: &str) {
    let id = text(&lab["environment_id"]);
    world.platform.sql(&format!(
        "UPDATE environments SET {column} = now() - INTERVAL '{by}' WHERE environment_id = '{id}'"
    ));
}

/// Returns once the reaper has made a whole pass that began after this call.
fn a_full_tick(world: &World) {
    for _ in 0..2 {
        let marker = world.api.create("marker", "reaped");
        move_back(world, &marker, "last_active_at", "3h");
        world.api.wait_for(&marker, "status", "destroyed");
    }
}

#[test]
fn an_idle_lab_is_warned_once_and_an_abandoned_one_is_reaped() {
    let world = World::new(&[REAPED]);
    let api = &world.api;
    let lab = api.create("s", "reaped");
    assert_eq!(time(&lab, "destroy_at") - time(&lab, "last_active_at"), TimeDelta::hours(2));

    move_back(&world, &lab, "last_active_at", "31m");
    a_full_tick(&world);
    assert_eq!(api.event_types(&lab)[3..], ["idle_warning"]);
    let active = api.act(&lab, "activity").expect(200);
    assert!(time(&active, "destroy_at") > time(&lab, "destroy_at"));

    move_back(&world, &lab, "last_active_at", "10m");
    let column = "SELECT destroy_at - last_active_at FROM environments WHERE student_id = 's'";
    until("the column to follow", || world.platform.sql(column), |left| left == "02:00:00");

    move_back(&world, &lab, "last_active_at", "121m");
    assert_eq!(api.wait_for(&lab, "status", "destroyed")["destroy_at"], Value::Null);
    let events = api.events(&lab);
    let reaped = &events[events.len() - 2];
    assert_eq!((text(&reaped["event_type"]), text(&reaped["actor"])), ("reaped_idle", "reaper"));
    wait_for_agreement(&world, "the reaper");
    assert_legal_history(&world);
}

#[test]
fn failed_environments_age_out_and_suspended_or_extended_ones_do_not() {
    let mut templates = [
        REAPED,
        ("crashes", "abandoned_after: 2h, env: { BOOT_EXIT_CODE: 1 }"),
        ("capped", "abandoned_after: 2h, max_lifetime: 8h"),
    ];
    let world = World::new(&templates);
    let api = &world.api;
    let failed = api.try_create("failed", "crashes").problem(502, "CONTAINER_EXITED");
    move_back(&world, &failed, "created_at", "3h");
    api.wait_for_event(&failed, "reaped_idle");

    let [suspended, extended] =
        ["suspended", "extended"].map(|student| api.create(student, "reaped"));
    let (forever, capped) = (api.create("forever", "lab"), api.create("capped", "capped"));
    api.act(&suspended, "suspend").expect(200);
    let extend = |lab: &Value, by: &str| {
        api.send("POST", &path(lab, "/extend"), &format!(r#"{{"duration": "{by}"}}"#))
    };
    let until_then = extend(&extended, "3days").expect(200)["destroy_at"].clone();
    assert_eq!(extend(&extended, "1h").expect(200)["destroy_at"], until_then);
    extend(&extended, "soon").problem(400, "INVALID_REQUEST");
    for lab in [&suspended, &extended, &forever] {
        move_back(&world, lab, "last_active_at", "9h");
    }
    a_full_tick(&world);
    let destroy_at =
        [&suspended, &extended, &forever].map(|lab| api.read(lab)["destroy_at"].take());
    assert_eq!(destroy_at, [Value::Null, until_then, Value::Null]);
    let resumed = api.act(&suspended, "resume").expect(200);
    assert!(time(&resumed, "destroy_at") > Utc::now() + TimeDelta::hours(1));

    // An edit of the policy moves `destroy_at` of the labs that exist.
    templates[0].1 = "abandoned_after: 5h";
    world.write_policy(&policy(&templates));
    let patience = |lab: &Value| time(lab, "destroy_at") - time(lab, "last_active_at");
    until("the new rule", || api.read(&suspended), |lab| patience(lab) == TimeDelta::hours(5));

    let capped = extend(&capped, "3days").expect(200);
    assert_eq!(time(&capped, "destroy_at") - time(&capped, "created_at"), TimeDelta::hours(8));
    move_back(&world, &capped, "created_at", "9h");
    api.wait_for_event(&capped, "reaped_max_lifetime");
}

#[test]
fn activity_that_races_the_reaper_wins() {
    let world = World::new(&[REAPED]);
    let lab = world.api.create("s", "reaped");
    // The lab falls due while a transaction with activity in it holds its row. That commits once
    // the reaper, which has seen only the old row, waits for the lock.
    let id = text(&lab["environment_id"]);
    world.platform.sql(&format!(
        "BEGIN;
         UPDATE environments SET idle_warned = true, last_active_at = now() - INTERVAL '2h' + INTERVAL '1s'
         WHERE environment_id = '{id}';
         COMMIT; BEGIN;
         UPDATE environments SET last_active_at = now() WHERE environment_id = '{id}';
         SET statement_timeout = '60s';
         DO $$ BEGIN
           WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted) LOOP PERFORM pg_sleep(0.02); END LOOP;
         END $$;
         COMMIT"
    ));
    a_full_tick(&world);
    assert_eq!(world.api.read(&lab)["status"], "running");
}

#[test]
fn an_outage_of_the_platform_or_the_host_moves_the_idle_clock_on() {
    let world = World::new(&[REAPED]);
    let (api, host) = (&world.api, world.host());
    let lab = api.create("s", "reaped");
    for down in ["platform", "host"] {
        if down == "platform" {
            world.platform.kill_server();
        } else {
            host.kill_agent();
            world.wait_until_host_is_missed();
        }
        // Ten minutes of idleness, and then an outage of five hours.
        world.platform.sql(
            "UPDATE host_status SET up_at = now() - INTERVAL '5h';
             UPDATE environments SET outage = '0', created_at = now() - INTERVAL '6h',
               last_active_at = now() - INTERVAL '5h 10m' WHERE student_id = 's'",
        );
        if down == "platform" {
            world.platform.start_server();
        } else {
            host.start_agent();
        }
        api.wait_until_healthy();
        a_full_tick(&world);
        let left = time(&api.read(&lab), "destroy_at") - Utc::now();
        assert!((100..=110).contains(&left.num_minutes()), "{down}: {left}");
        assert_eq!(api.event_types(&lab).len(), 3);
    }
}

#[test]
fn an_outage_of_the_gateway_is_not_idleness() {
    let world = World::new(&[REAPED, ("capped", "max_lifetime: 1h")]);
    let api = &world.api;
    let [lab, other] = ["s", "other"].map(|student| api.create(student, "reaped"));
    assert_eq!(world.start_gateway(&[]).enter(&lab).get("/").status, 200);
    until("the visit", || api.read(&lab), |now| now["last_active_at"] != lab["last_active_at"]);
    world.platform.machine.stop("gateway-7081", Signal::SIGKILL);

    // The student has a second left as the gateway goes, which is less than it takes to miss it.
    move_back(&world, &lab, "last_active_at", "1h 59m 59s");
    let was_to_end = time(&api.read(&lab), "destroy_at");
    until("a long outage", Utc::now, |now| *now > was_to_end + TimeDelta::seconds(12));
    let capped = api.create("capped", "capped");
    move_back(&world, &capped, "created_at", "2h");
    api.wait_for(&capped, "status", "destroyed");
    assert_eq!(api.read(&lab)["status"], "running");

    world.start_gateway(&[]);
    let credited =
        |now: &Value| time(now, "destroy_at") > time(&other, "destroy_at") + TimeDelta::seconds(10);
    until("the outage to be credited", || api.read(&other), credited);
    api.wait_for_event(&lab, "reaped_idle");
}

#[test]
fn a_restored_database_keeps_to_ends_that_were_moved_after_its_backup() {
    let world = World::new(&[REAPED]);
    let (api, platform) = (&world.api, &world.platform);
    let in_an_hour = Utc::now() + TimeDelta::hours(1);
    let state = |name: &str, ends_at: Value| {
        let body = json!({ "student_ids": [name], "ends_at": ends_at }).to_string();
        let mut cohort = api.send("PUT", &format!("/cohorts/{name}"), &body).expect(200);
        api.wait_for(&cohort["students"][0]["environment"].take(), "status", "running")
    };
    let [extended, endless, unchanged] =
        ["extended", "endless", "unchanged"].map(|name| state(name, json!(in_an_hour)));
    let single = api.create("single", "reaped");
    platform.kill_server();
    platform.sql_in("postgres", &format!("CREATE DATABASE backup TEMPLATE {DATABASE}"));
    platform.start_server();

    let a_week = r#"{"duration": "7days"}"#;
    api.send("POST", "/cohorts/extended/extend", a_week).expect(200);
    api.send("POST", &path(&single, "/extend"), a_week).expect(200);
    state("endless", Value::Null);
    let ends = [&extended, &single].map(|lab| time(&api.read(lab), "destroy_at"));
    let unsent = "SELECT count(*) FROM labs WHERE sent_generation < generation";
    until("the host to be told", || platform.sql(unsent), |count| count == "0");

    // The restore comes after every end that the backup knows of. The agent has restarted too.
    platform.kill_server();
    world.host().start_agent();
    platform.sql_in("postgres", &format!("DROP DATABASE {DATABASE} WITH (FORCE)"));
    platform.sql_in("postgres", &format!("ALTER DATABASE backup RENAME TO {DATABASE}"));
    platform.sql("UPDATE cohorts SET ends_at = now() - INTERVAL '1h'");
    platform.sql("UPDATE environments SET destroy_at = now() - INTERVAL '1h'");
    move_back(&world, &single, "last_active_at", "3h");
    platform.start_server().wait_until_healthy();
    api.wait_for_event(&unchanged, "cohort_ended");
    a_full_tick(&world);
    assert_eq!(
        [&extended, &endless, &single].map(|lab| api.read(lab)["status"].take()),
        ["running"; 3]
    );
    for (lab, end) in [&extended, &single].into_iter().zip(ends) {
        assert_eq!(time(&api.read(lab), "destroy_at").timestamp(), end.timestamp());
    }
    // What an instructor then says holds.
    assert_eq!(
        time(&state("endless", json!(in_an_hour)), "destroy_at").timestamp(),
        in_an_hour.timestamp()
    );
}
