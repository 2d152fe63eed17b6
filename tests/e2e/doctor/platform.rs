//! `platform-server doctor`, and a host's checks through the API.

use std::fs;

use rootnode_tests::{
    api::{items, text},
    world::{SENTINEL, World, policy},
};

use super::terminal::{AS_NOBODY, Terminal};

#[test]
fn a_sound_platform_passes_and_the_api_has_the_same_host_checks() {
    let world = World::new(&[]);
    let (api, terminal) = (&world.api, Terminal::on_platform(&world));
    let report = terminal.report();
    assert!(report.succeeded, "{report:?}");
    let (hosts, own): (Vec<_>, Vec<_>) =
        report.ids().into_iter().partition(|id| id.starts_with("hosts/"));
    let expected =
        "policy-file seed-file api-key database migrations certificate/host-1 agent/host-1";
    assert_eq!(own.join(" "), expected);
    report.expect("hosts/host-1/images", "pass");

    let served = items(api.get("/hosts/host-1/doctor?planned_labs=1"));
    let ids = served.iter().map(|check| format!("hosts/host-1/{}", text(&check["id"])));
    assert_eq!(ids.collect::<Vec<_>>(), hosts);
    api.send("GET", "/hosts/host-9/doctor", "").problem(404, "NOT_FOUND");
    api.send("GET", "/hosts/host-1/doctor?planned_labs=0", "").problem(400, "INVALID_REQUEST");

    // The host is judged against what the templates need.
    world.write_policy(&policy(&[("k3s", "image: absent, privileged: true")]));
    let report = terminal.report();
    report.expect("hosts/host-1/images", "fail");
    assert!(report.expect("privileged-templates", "warn").contains("a lab of k3s is root"));
    let privileged = report.check("hosts/host-1/privileged");
    let cannot_start = text(&privileged["detail"]).contains("no privileged lab can start");
    assert!(!cannot_start || privileged["status"] == "fail", "{privileged}");

    world.host().kill_agent();
    api.send("GET", "/hosts/host-1/doctor", "").problem(504, "HOST_UNREACHABLE");
    assert!(terminal.report().ids().iter().all(|id| !id.starts_with("hosts/")));
    terminal.mend("agent/host-1", "fail");

    // A new CA makes each certificate of the old one fail in turn.
    assert!(terminal.mend("certificate/host-1", "warn").contains("its CA expires"));
    assert!(terminal.report().expect("agent/host-1", "fail").contains("certificate"));
    Terminal::on_host(&world).mend("certificate", "fail");
    terminal.wait_for("agent/host-1", "pass");
    terminal.sh("cd ../pki; cp host-host-1.crt controller.crt; cp host-host-1.key controller.key");
    assert!(terminal.report().check("agent/host-1").is_null());
    terminal.mend("certificate/host-1", "fail");
}

#[test]
fn bad_files_are_named_by_key_and_line_and_mended() {
    let world = World::new(&[]);
    let mut terminal = Terminal::on_platform(&world);
    world.platform.kill_server();
    // An editor that deletes the line it is opened at.
    terminal.sh(r#"printf '#!/bin/sh\nsed -i "${1#+}d" "$2"\n' >editor; chmod +x editor; export EDITOR=$PWD/editor"#);
    for (line, detail) in [
        ("token: ", "unknown key templates.a.token at line 4"),
        ("memory_mb: ", "templates.a.memory_mb is not valid at line 4"),
        ("env: @", "it is not YAML of the expected shape at line 4"),
    ] {
        world.write_policy(&format!("templates:\n  a:\n    image: x\n    {line}{SENTINEL}\n"));
        assert_eq!(terminal.mend("policy-file", "fail"), detail);
    }
    terminal.sh("chmod 666 config/resource-policy.yaml");
    terminal.mend("policy-file", "fail");
    terminal.sh("rm config/resource-policy.yaml");
    assert!(terminal.report().check("hosts/host-1/images").is_null());
    terminal.mend("policy-file", "fail");

    terminal.sh("echo \"    enabled: $SENTINEL\" >>config/lab-hosts.seed.yaml");
    // The hosts in the database are still checked.
    terminal.report().expect("agent/host-1", "pass");
    assert_eq!(terminal.mend("seed-file", "fail"), "hosts[0].enabled is not valid at line 7");
    world.platform.sql(&format!(
        "INSERT INTO lab_hosts (lab_host_id, display_name, endpoint) VALUES ('old', '', 'tcp://{SENTINEL}')"
    ));
    terminal.report().expect("agent/old", "fail");

    terminal.sh("export ROOTNODE_KEY=short");
    terminal.mend("api-key", "fail");
    terminal.sh("export ROOTNODE_KEY_FILE=\"$PWD/new dir/key\"");
    terminal.mend("api-key", "fail");
    terminal.sh("chmod 644 \"$ROOTNODE_KEY_FILE\"");
    terminal.mend("api-key", "warn");
    assert_eq!(fs::read(world.platform.machine.dir.join("new dir/key")).unwrap().len(), 65);

    terminal.sh("echo 'hosts: []' >config/lab-hosts.seed.yaml");
    terminal.report().expect("seed-file", "pass");
    terminal.doctor = format!("{AS_NOBODY} {}", terminal.doctor);
    terminal.sh("chmod 600 config/resource-policy.yaml; export SERVER_USER=nobody");
    for id in ["policy-file", "api-key"] {
        assert_eq!(terminal.mend(id, "fail"), "this user may not read it");
    }
}

#[test]
fn a_removed_host_is_not_dialled_and_a_platform_with_no_host_is_warned() {
    let world = World::new(&[]);
    let terminal = Terminal::on_platform(&world);
    terminal.report().expect("agent/host-1", "pass");
    world.api.send("DELETE", "/hosts/host-1", "").expect(204);
    let report = terminal.report();
    assert_eq!(report.expect("seed-file", "pass"), "1 host(s)");
    assert!(report.ids().iter().all(|id| !id.contains("host-1")), "{report:?}");

    // An editor that lists another host.
    terminal.sh(
        r#"sed s/host-1/host-2/ config/lab-hosts.seed.yaml >edited
           printf '#!/bin/sh\ncat edited >"$2"\n' >editor; chmod +x editor; export EDITOR=$PWD/editor
           echo 'hosts: []' >config/lab-hosts.seed.yaml; chmod o+w config/lab-hosts.seed.yaml"#,
    );
    assert_eq!(terminal.report().expect("seed-file", "fail"), "every user may change it");
    terminal.sh("chmod o-w config/lab-hosts.seed.yaml");
    assert!(terminal.report().succeeded);
    assert_eq!(terminal.mend("seed-file", "warn"), "it lists no host");
}

#[test]
fn the_database_is_mended_and_never_migrated_by_the_doctor() {
    let world = World::new(&[]);
    let (platform, terminal) = (&world.platform, Terminal::on_platform(&world));
    platform.kill_server();
    let (url, before) = (terminal.sh("echo $DATABASE_URL"), platform.dump());
    terminal.sh("export DATABASE_URL=$DATABASE_URL?pasword=$SENTINEL");
    terminal.report().expect("migrations", "pass");
    assert_eq!(platform.dump(), before);

    let read_only = format!("{url}?options=-c%20default_transaction_read_only%3Don");
    for bad in [SENTINEL.into(), url.replace("rootnode:", &format!("{SENTINEL}:")), read_only] {
        terminal.sh(&format!("export DATABASE_URL='{bad}'"));
        terminal.mend_typing("database", "fail", &url);
    }
    platform.crash_postgres();
    let report = terminal.report();
    assert!(report.check("migrations").is_null());
    // The hosts in the seed are still checked.
    report.expect("agent/host-1", "pass");
    terminal.mend("database", "fail");

    platform.sql_in("postgres", "CREATE DATABASE restored TEMPLATE rootnode");
    let restored = format!("{}/restored", url.rsplit_once('/').unwrap().0);
    platform.sql("INSERT INTO _sqlx_migrations VALUES (9999, '', now(), true, '', 0)");
    assert_eq!(terminal.report().expect("migrations", "fail"), "[9999] come from a newer release");
    platform.sql("UPDATE _sqlx_migrations SET checksum = '' WHERE version = 1");
    assert!(terminal.mend_typing("migrations", "fail", &restored).starts_with("[1] "));

    platform.sql_in("postgres", "DROP DATABASE rootnode");
    terminal.sh(&format!("export DATABASE_URL={url} PGHOST=$PWD/postgres PGUSER=rootnode"));
    assert_eq!(terminal.mend("database", "fail"), "the database does not exist");
    assert!(!platform.dump().contains("CREATE TABLE"));
    terminal.mend("migrations", "warn");
}
