//! The checks of nftables, of our table, and of other firewalls.

use rootnode_tests::{api::text, world::World};

use super::terminal::Terminal;

#[test]
fn a_missing_nft_and_a_missing_or_damaged_table_are_found() {
    let world = World::new(&[]);
    let (host, mut terminal) = (world.host(), Terminal::on_host(&world));
    terminal.wait_for("firewall-table", "pass");
    host.kill_agent();
    terminal.sh("nft delete table inet rootnode");
    terminal.mend("firewall-table", "warn");

    let lab = world.api.create("s", "lab");
    let chain = text(&lab["container_name"]).replace("rootnode-lab-", "ROOTNODE-ENV-");
    for (damage, detail) in [
        ("delete table inet rootnode", "1 lab(s) run unfiltered"),
        ("add table inet rootnode { flags dormant; }", "switched off"),
        ("flush chain inet rootnode forward", "chain forward"),
        (&format!("flush chain inet rootnode {chain}"), &chain),
    ] {
        host.kill_agent();
        terminal.sh(&format!("nft '{damage}'"));
        assert!(terminal.mend("firewall-table", "fail").contains(detail), "{damage}");
    }

    terminal.doctor = format!("PATH=/run/bin {}", terminal.doctor);
    let report = terminal.report();
    assert_eq!(report.check("nft")["fix"], "apt-get install -y nftables");
    assert!(report.check("firewall-table").is_null() && report.check("other-firewalls").is_null());
}

#[test]
fn firewalls_that_fight_ours_are_mended_and_labs_then_work() {
    let world = World::new(&[]);
    let terminal = Terminal::on_host(&world);
    let lab = world.api.create("s", "lab");
    let dial_proxy = format!("nc -w1 {} 3128 </dev/null", crate::containment::gateway_of(&lab));
    let reaches_proxy = || world.host().try_exec(&lab, &dial_proxy).is_ok();
    for (rules, name) in [
        (
            "nft 'add table inet site; add chain inet site in { type filter hook input priority 0; policy drop; }
                  add rule inet site in iifname { lo, eth0 } accept'",
            "inet site in",
        ),
        ("iptables-nft -A OUTPUT -o eth0 -j ACCEPT; iptables-nft -P OUTPUT DROP", "ip filter OUTPUT"),
        (
            "iptables-legacy -A INPUT -i eth0 -j ACCEPT; iptables-legacy -A INPUT -j REJECT",
            "iptables-legacy INPUT",
        ),
    ] {
        terminal.sh(rules);
        assert!(!reaches_proxy(), "{name}");
        assert!(terminal.mend("other-firewalls", "fail").ends_with(name));
        assert!(reaches_proxy(), "{name}");
    }

    terminal.sh("echo 'flush ruleset' >/etc/nftables.conf; cd /etc/systemd/system
                 mkdir -p sysinit.target.wants; ln -sf /lib/systemd/system/nftables.service sysinit.target.wants");
    terminal.mend("ruleset-flush", "warn");
    terminal.sh("nft -f /etc/nftables.conf; nft list table inet site");
}
