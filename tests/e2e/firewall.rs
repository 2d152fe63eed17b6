//! The firewall stays up, whatever else edits nftables.

use rootnode_tests::{
    api::text,
    wait::until,
    world::{Daemon, World},
};

use crate::{
    containment::gateway_of,
    faults,
    packets::{Target, connects},
};

#[test]
fn a_flushed_deleted_or_altered_table_is_repaired_and_reported() {
    let world = World::with(Daemon::Stock, &[]);
    let (api, host) = (&world.api, world.host());
    let (lab, _target) = (api.create("s", "lab"), Target::new(&host.machine.network));
    let chain = text(&lab["container_name"]).replace("rootnode-lab-", "ROOTNODE-ENV-");
    // Docker's own changes to nftables are no repair.
    api.destroy(&api.create("t", "lab")).expect(200);
    host.machine.sh("nft add table inet other");
    let good = host.table();

    for (number, change) in (1..).zip([
        "flush table inet rootnode",
        "delete table inet rootnode",
        &format!("insert rule inet rootnode {chain} accept"),
        "flush chain inet rootnode guard",
        "flush map inet rootnode labs",
        "add element inet rootnode labs { eth0 : accept }",
        "add chain inet rootnode input { policy drop; }",
        "add chain inet rootnode extra { type filter hook output priority 0; }",
        "add table inet rootnode { flags dormant; }",
        "flush ruleset",
    ]) {
        host.machine.sh(&format!("nft '{change}'"));
        until(change, || api.get("/hosts"), |hosts| hosts[0]["firewall_repairs"] == number);
        assert_eq!(host.table(), good, "{change}");
    }
    let port = format!("{}:{}", gateway_of(&lab), Target::PORT).parse().unwrap();
    assert!(
        connects(&host.machine.network, None, port)
            && !connects(&host.lab_network(&lab), None, port)
    );
}

#[test]
fn a_lab_that_comes_and_goes_leaves_every_other_rule_in_place() {
    let world = World::new(&[]);
    let (api, host) = (&world.api, world.host());
    api.create("s", "lab");
    // A rule that is written again gets a new handle.
    let rules = || host.machine.sh("nft --handle list table inet rootnode");
    let before = rules();
    api.destroy(&api.create("t", "lab")).expect(200);
    assert_eq!(rules(), before);
    assert_eq!(api.get("/hosts")[0]["firewall_repairs"], 0);
}

#[test]
fn what_was_changed_while_the_agent_was_down_is_undone_when_it_starts() {
    let world = World::new(&[]);
    let host = world.host();
    world.api.create("s", "lab");
    let (good, handle) =
        (host.table(), || host.machine.sh("nft -a list table inet rootnode | sed -n 1p"));
    let table = handle();
    host.kill_agent();
    host.machine.sh(
        "nft 'add chain inet rootnode extra; add element inet rootnode labs { eth0 : goto extra }
              insert rule inet rootnode input accept'",
    );
    host.start_agent();
    until("the table", || host.table(), |now| *now == good);
    assert_eq!(handle(), table, "deleting the table would have dropped packets");
}

#[test]
fn with_no_firewall_no_lab_starts() {
    let mut world = World::new(&[]);
    world.expected_error = Some("no lab starts without the firewall");
    let (api, host, seams) = (&world.api, world.host(), faults::interpose(&world));
    let suspended = api.create("suspended", "lab");
    api.act(&suspended, "suspend").expect(200);
    let since = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64().to_string();

    let broken = seams.arm_lasting(faults::NFT, faults::Fault::FailBefore);
    let failed = api.try_create("s", "lab").problem(503, "FIREWALL_UNAVAILABLE");
    api.act(&suspended, "resume").problem(503, "FIREWALL_UNAVAILABLE");
    let refused = api.try_create("t", "lab").problem(503, "NO_HOST_AVAILABLE");
    assert!(text(&refused["detail"]).contains("no firewall"));
    let events = host.docker(&["events", "--since", &since, "--until=0s", "--format={{.Action}}"]);
    assert!(events.contains("create") && !events.contains("start"), "{events}");

    broken.release();
    api.wait_until_healthy();
    for lab in [&failed, &suspended] {
        assert_eq!(api.act(lab, "resume").expect(200)["status"], "running");
    }
}
