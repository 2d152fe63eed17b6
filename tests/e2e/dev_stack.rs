//! What `deploy/dev.sh` runs, on a machine that has no Docker running.

use std::{collections::HashMap, fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use rootnode_tests::{
    api::{Api, items, text},
    command::command,
    wait::{until, until_ok},
    world::{Machine, Scratch},
};

#[test]
fn the_dev_stack_runs_a_lab_restarts_what_dies_and_cleans_up() {
    let scratch = Scratch::new();
    let machine = Machine::boot(&scratch.path().join("laptop"));
    // Like a home directory, which other users cannot enter.
    fs::set_permissions(&machine.dir, fs::Permissions::from_mode(0o700)).unwrap();
    let dir = machine.dir.join("dev");
    let start = |more: &[&str]| {
        machine.start("dev", command("/run/bin/rootnode-dev", more).arg("--dir").arg(&dir));
        let env = until_ok("the env file", || fs::read_to_string(dir.join("env")));
        let env: HashMap<_, _> = env.lines().filter_map(|line| line.split_once('=')).collect();
        Api::new(env["ROOTNODE_URL"], env["ROOTNODE_KEY"], Some(machine.network.clone()))
    };

    let api = start(&[]);
    let demo = items(api.get("/environments")).remove(0);
    let printed = until("the hints", || machine.log("dev"), |log| log.contains("Ctrl-C"));
    let (link, token) = (text(&demo["url"]), text(&demo["routing_token"]));
    assert!(printed.contains(link), "{printed}");
    let visit = format!("curl -fsSL -H 'X-Routing-Token: {token}' {link}");
    assert!(machine.sh(&visit).contains("Stand-in lab"));
    assert!(!fs::read_to_string(dir.join("log/gateway.log")).unwrap().contains("WARN"));
    let hint: Vec<_> = printed.lines().filter(|line| line.starts_with("  ")).collect();
    assert!(machine.sh(&hint.join("\n")).contains(r#""status":"running""#));
    let listed = machine.sh(&format!(
        ". {}/env; psql -XAt $DATABASE_URL -c 'SELECT count(*) FROM labs'
         grpcurl -cacert $AGENT_CA -cert $AGENT_CLIENT_CERT -key $AGENT_CLIENT_KEY $AGENT_ADDR list",
        dir.display()
    ));
    assert!(listed.starts_with("2\n") && listed.contains("LabHost"), "{listed}");

    for name in ["postgres", "platform-server", "gateway", "labhost-agent", "egress-proxy"] {
        let pid = || fs::read_to_string(dir.join(format!("run/{name}.pid"))).unwrap();
        let before = pid();
        machine.sh(&format!("kill -9 {before}"));
        until("a restart", pid, |now| *now != before);
    }
    api.wait_until_healthy();
    assert_eq!(api.act(&demo, "reset").expect(200)["status"], "running");
    until_ok("the link", || machine.try_sh(&visit));

    let policy = dir.join("config/resource-policy.yaml");
    fs::write(&policy, "templates: { mine: { image: rootnode-standin } }").unwrap();
    assert!(machine.stop("dev", Signal::SIGINT));
    assert_eq!(machine.sh("nft list tables; ip -brief link | grep -c rnl- || true"), "0");
    assert!(!machine.sh("cat /proc/[0-9]*/comm || true").contains("standin-lab"));

    let api = start(&["--no-demo"]);
    assert_eq!(items(api.get("/environments")).len(), 0);
    api.create("demo", "mine");
    assert!(machine.stop("dev", Signal::SIGTERM));
}
