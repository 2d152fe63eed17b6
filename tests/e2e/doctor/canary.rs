//! `platform-server doctor --canary`.

use nix::sys::signal::Signal;
use rootnode_tests::{
    api::{items, text},
    wait::until,
    world::{SENTINEL, World, policy},
};

use super::terminal::{Report, Terminal};

const CHECKS: [&str; 6] = ["ready", "host", "neighbour", "proxy", "command", "removed"];

fn id(check: &str) -> String {
    format!("hosts/host-1/canary-{check}")
}

fn canary<'a>(world: &'a World, template: &str) -> Terminal<'a> {
    let mut terminal = Terminal::on_platform(world);
    terminal.doctor += &format!(" --canary --template {template}");
    terminal
}

fn statuses(report: &Report) -> String {
    CHECKS.map(|check| report.check(&id(check))["status"].as_str().unwrap_or("-")).join(" ")
}

fn wait_until_nothing_is_left(world: &World) {
    until("no objects", || world.host().objects(), |objects| objects.is_empty());
    until("no orphans", || items(world.api.get("/orphans")), Vec::is_empty);
    assert_eq!(world.platform.sql("SELECT count(*) FROM labs"), "0");
}

#[test]
fn a_canary_passes_or_says_what_failed_and_leaves_nothing_behind() {
    let world = World::new(&[
        ("good", "canary_command: [test, -f, /proof], files: { /proof: '' }"),
        (
            "bad",
            &format!("canary_command: [sh, -c, 'echo no $T; exit 3'], env: {{ T: {SENTINEL} }}"),
        ),
        ("dies", "canary_command: ['true'], env: { BOOT_EXIT_CODE: '7' }"),
    ]);
    for (template, expected, check, detail) in [
        ("good", "pass pass pass pass pass pass", "command", "succeeded"),
        ("bad", "pass pass pass pass fail pass", "command", "exited with 3: no ***"),
        ("dies", "fail - - - - pass", "ready", "exited with code 7"),
    ] {
        let report = canary(&world, template).report();
        assert_eq!(statuses(&report), expected, "{report:?}");
        assert!(report.check(&id(check))["detail"].to_string().contains(detail), "{report:?}");
        assert_eq!(report.succeeded, template == "good");
        for check in ["disk", "kernel"].into_iter().filter(|_| template != "dies") {
            report.expect(&id(check), "pass");
        }
        assert!(world.host().objects().is_empty());
    }
    wait_until_nothing_is_left(&world);
}

#[test]
fn a_host_that_does_not_remap_users_is_given_no_nested_lab_and_starts_none() {
    let world = World::new(&[]);
    world.apply_policy(&policy(&[("nested", "nested: true, warm: 1")]));
    let refusal = world.api.try_create("s", "nested").problem(503, "NO_HOST_AVAILABLE");
    assert!(text(&refusal["detail"]).contains("remaps users"), "{refusal}");
    assert_eq!(world.api.get("/health")["status"], "degraded");

    let report = canary(&world, "nested").report();
    report.expect("hosts/host-1/userns", "fail");
    assert!(report.expect(&id("ready"), "fail").contains("USERNS_UNAVAILABLE"));
    let events =
        world.host().docker(&["events", "--since=1h", "--until=0s", "-f", "type=container"]);
    assert_eq!(events, "");
    wait_until_nothing_is_left(&world);
}

#[test]
fn a_canary_fails_when_labs_can_really_get_out() {
    let world = World::new(&[]);
    let (host, terminal) = (world.host(), canary(&world, "lab"));
    // An nft that loads every reject as an accept. The table looks whole, and the agent is content.
    host.machine.sh(r#"mkdir /run/leaky; echo 1 >/proc/sys/net/ipv4/ip_forward
           printf '#!/bin/sh\nsed -E %s | %s "$@"\n' \
             "'s/\"reject\":(null|\{[^}]*\})/\"accept\":null/g'" "$(command -v nft)" >/run/leaky/nft
           chmod +x /run/leaky/nft"#);
    host.reconfigure_agent(&[("PATH", &format!("/run/leaky:{}", std::env::var("PATH").unwrap()))]);
    host.machine.stop("proxy", Signal::SIGKILL);
    let report = terminal.report();
    assert_eq!(statuses(&report), "pass fail fail fail - pass", "{report:?}");
    report.expect("hosts/host-1/firewall-table", "pass");
    for protocol in ["TCP", "UDP"] {
        let (to_host, to_lab) =
            (report.expect(&id("host"), "fail"), report.expect(&id("neighbour"), "fail"));
        assert!(to_host.contains(&format!("{protocol} to {}", host.address)), "{to_host}");
        assert!(to_lab.contains(&format!("{protocol} to {}.", host.pool)), "{to_lab}");
    }

    host.machine.sh("rm /run/leaky/nft");
    for check in ["host", "proxy"] {
        Terminal::on_host(&world).paste(report.check(&id(check))["fix"].as_str().unwrap(), "");
    }
    assert_eq!(statuses(&terminal.wait_for(&id("proxy"), "pass")), "pass pass pass pass - pass");

    // A listener that answers nobody proves nothing.
    host.machine.sh(
        "nft 'add table inet deaf; add chain inet deaf in { type filter hook input priority 0; }
              add rule inet deaf in iifname lo meta l4proto tcp reject with tcp reset'",
    );
    assert!(terminal.report().expect(&id("host"), "fail").contains("could not be tried"));
    wait_until_nothing_is_left(&world);
}

#[test]
fn a_canary_is_removed_when_the_doctor_or_the_agent_is_killed() {
    let world = World::new(&[("slow", "canary_command: [sleep, '600']")]);
    let (host, platform) = (world.host(), &world.platform);
    let start = || {
        let mut doctor = platform.program("doctor");
        platform.machine.start("doctor", doctor.args(["--canary", "--template", "slow"]));
        until("two labs", || host.docker(&["ps", "-q"]).lines().count(), |labs| *labs == 2);
    };
    start();
    assert!(!platform.machine.stop("doctor", Signal::SIGINT), "an interrupted doctor succeeded");
    wait_until_nothing_is_left(&world);

    start();
    host.reconfigure_agent(&[]);
    until(
        "the verdict",
        || platform.machine.log("doctor"),
        |log| log.contains("FAIL  canary/host-1"),
    );
    wait_until_nothing_is_left(&world);
}
