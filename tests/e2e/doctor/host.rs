//! `labhost-agent doctor`, but for the firewall.

use nix::sys::signal::Signal;
use rootnode_doctor::quote;
use rootnode_tests::{
    api::text,
    image,
    wait::until,
    world::{Daemon, LAN, World},
};

use super::terminal::{AS_NOBODY, Terminal};

#[test]
fn a_sound_host_passes_with_the_agent_up_or_down_and_nothing_changes() {
    let world = World::new(&[]);
    let (host, mut terminal) = (world.host(), Terminal::on_host(&world));
    terminal.doctor += &format!(" --image {}", image::NAME);
    world.api.create("s", "lab");
    let up = terminal.report();
    assert!(up.succeeded, "{up:?}");
    let passing = "state-dir ledger docker live-restore images disk nft firewall-table \
                   other-firewalls ruleset-flush forwarding subnets proxy";
    passing.split(' ').for_each(|id| _ = up.expect(id, "pass"));
    // Their verdicts depend on the machine that runs the tests.
    for id in ["storage", "cgroups", "privileged", "modules", "kernel-limits"] {
        assert!(up.ids().contains(&id), "{id}");
    }
    let privileged = host.try_docker(&["run", "--rm", "--privileged", image::NAME, "true"]);
    let refused = text(&up.check("privileged")["detail"]).contains("no privileged lab can start");
    assert_eq!(refused, privileged.is_err(), "{privileged:?}");

    host.kill_agent();
    let state = || {
        let files = "find state proxy ../pki /run/etc -printf '%p %m %s %T@\\n'";
        let kernel = "nft --handle list ruleset; cat /proc/net/ip_tables_names || true";
        terminal.sh(&format!(
            "{files}; {kernel}; docker ps -aq; docker network ls -q; docker images -q"
        ))
    };
    let before = state();
    let down = terminal.report();
    assert!(down.succeeded && down.ids() == up.ids(), "{down:?}");
    let table = terminal.sh(&terminal.doctor);
    assert!(table.starts_with("pass  state-dir ") && table.ends_with(" 0 failed"), "{table}");
    assert_eq!(state(), before);
}

#[test]
fn the_state_directory_and_the_certificate_are_mended() {
    let world = World::new(&[]);
    let mut terminal = Terminal::on_host(&world);
    let awkward = world.host().file("it's $(touch pwned); a b");
    terminal.sh(&format!("export ROOTNODE_STATE_DIR={}", quote(&awkward)));
    terminal.mend("state-dir", "warn");
    terminal.mend("ledger", "warn");
    terminal.sh("chmod 755 \"$ROOTNODE_STATE_DIR\"");
    assert!(terminal.mend("state-dir", "fail").contains("0755"));
    terminal.sh("rm -r \"$ROOTNODE_STATE_DIR\"; touch \"$ROOTNODE_STATE_DIR\"");
    assert!(terminal.report().check("ledger").is_null());
    terminal.mend("state-dir", "fail");
    terminal.sh("touch \"$ROOTNODE_STATE_DIR/labs\"");
    terminal.mend("ledger", "fail");
    terminal.sh("export OTHER_DIR=$ROOTNODE_STATE_DIR ROOTNODE_STATE_DIR=$PWD/daemon.json/state");
    terminal.mend("ledger", "fail");
    assert!(!world.host().file("pwned").exists());
    terminal.sh(
        "mkdir /run/ro; mount -t tmpfs -o ro tmpfs /run/ro; export ROOTNODE_STATE_DIR=/run/ro/s",
    );
    let report = terminal.report();
    assert!(report.expect("ledger", "fail").contains("read-only"));
    terminal.paste(text(&report.check("ledger")["fix"]), "");
    terminal.mend("ledger", "warn");

    assert!(terminal.mend("certificate", "warn").contains("its CA expires"));
    terminal.sh("chmod 644 ../pki/host-host-1.key");
    terminal.mend("certificate", "warn");
    terminal.sh("rm ../pki/host-host-1.*; rootnode-certs --dir ../pki --valid-for 0s host host-1");
    assert_eq!(terminal.mend("certificate", "fail"), "it has expired");
    terminal.sh("rootnode-certs --dir ../pki host other
         for end in crt key; do cp ../pki/host-other.$end ../pki/host-host-1.$end; done");
    assert!(terminal.mend("certificate", "fail").contains("not valid for name"));
    terminal.sh("printf -- '-----BEGIN PRIVATE KEY--%s\\n' \"$SENTINEL\" >../pki/host-host-1.key");
    terminal.mend("certificate", "fail");

    // Root may write anywhere, so ownership shows only for another user.
    terminal.doctor = format!("{AS_NOBODY} {}", terminal.doctor);
    terminal.sh("export ROOTNODE_STATE_DIR=/run/absent/state");
    assert!(terminal.mend("ledger", "fail").contains("cannot make"));
    terminal.sh("chown -R 0 $ROOTNODE_STATE_DIR");
    assert!(terminal.mend("ledger", "fail").contains("cannot write"));
    let report = terminal.report();
    for id in ["docker", "nft"] {
        assert!(text(&report.check(id)["fix"]).starts_with("sudo "), "{report:?}");
    }
    assert!(report.check("firewall-table").is_null() && report.check("storage").is_null());
}

#[test]
fn docker_its_settings_and_its_images_are_mended() {
    let world = World::with(Daemon::Stock, &[]);
    let (host, mut terminal) = (world.host(), Terminal::on_host(&world));
    terminal.report().expect("other-firewalls", "pass");
    terminal.mend("live-restore", "warn");
    terminal.mend("forwarding", "warn");

    crate::registry::publish(&world);
    let remote = format!("{}/lab:1", crate::registry::PUSH);
    terminal.doctor += &format!(" --image {remote} --image {}", image::NAME);
    assert_eq!(terminal.mend("images", "fail"), "1 of 2 are not on this host");

    host.machine.stop("dockerd", Signal::SIGTERM);
    let blind = terminal.report();
    for id in ["live-restore", "images", "storage", "disk", "cgroups", "privileged"] {
        assert!(blind.check(id).is_null(), "{id} could not be inspected");
    }
    terminal.mend("docker", "fail");
}

#[test]
fn storage_without_a_quota_and_a_full_disk_are_mended() {
    let world = World::new(&[]);
    let terminal = Terminal::on_host(&world);
    terminal.sh("truncate -s 4G disk; mkfs.btrfs -q disk; mkdir btrfs; mount -o loop disk btrfs
                 export BTRFS_DIR=$PWD/btrfs");
    terminal.mend("storage", "warn");

    terminal.sh("head -c 48M /dev/zero >filler; tar -c filler | docker import -; sync -f btrfs
                 export ROOTNODE_MIN_FREE_DISK_MB=$(($(df -m --output=avail btrfs | tail -1) + 16))");
    let full = terminal.report();
    assert!(full.expect("disk", "fail").contains("no lab starts"));
    terminal.paste(text(&full.check("disk")["fix"]), "");
    // btrfs frees a deleted layer in the background.
    let synced = || (terminal.sh("btrfs filesystem sync btrfs"), terminal.report()).1;
    until("room for one lab", synced, |report| report.check("disk")["status"] == "warn");
    terminal.sh("unset ROOTNODE_MIN_FREE_DISK_MB");
    terminal.report().expect("disk", "pass");
}

#[test]
fn the_subnet_pool_and_the_proxy_are_mended() {
    let world = World::new(&[]);
    let terminal = Terminal::on_host(&world);
    terminal.sh(&format!("for net in 213 255; do ip route add 10.$net.9.0/24 via {LAN}; done"));
    assert!(terminal.mend("subnets", "fail").contains("10.213.9.0/24 on eth0"));
    terminal.sh("ip address add 10.254.0.1/32 dev lo");
    terminal.mend("subnets", "fail");
    terminal.sh("export ROOTNODE_SUBNET_POOL=10.200.0.0/29 ROOTNODE_PLANNED_LABS=2");
    terminal.mend("subnets", "warn");

    world.host().machine.stop("proxy", Signal::SIGKILL);
    terminal.mend("proxy", "fail");
}
