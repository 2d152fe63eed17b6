//! Builds the packages, and pastes the manual into two bare machines.

use std::{env, fs, path::Path};

use rootnode_tests::{
    command::{build_dir, command, run},
    image,
    wait::until_ok,
    world::{BareWorld, Machine, policy},
};

use crate::manual::blocks;

const PLATFORM_UNITS: &str = "platform-server platform-gateway";
const HOST_UNITS: &str = "labhost-agent egress-proxy";

/// As root, in the directory that the packages were copied to.
#[track_caller]
fn sh(machine: &Machine, script: &str) -> String {
    machine.sh(&format!(
        "export DEBIAN_FRONTEND=noninteractive; cd {}\n{script}",
        machine.dir.display()
    ))
}

#[track_caller]
fn paste(machine: &Machine, page: &str, heading: &str) -> String {
    let script = blocks(page, heading, "sh").concat();
    assert!(!script.is_empty());
    sh(machine, &script)
}

/// `ROOTNODE_BINARIES` names programs other than this build's, such as those of `cargo install`.
fn hand_out_packages(world: &BareWorld, revision: &str) {
    let binaries = env::var_os("ROOTNODE_BINARIES").map_or_else(build_dir, Into::into);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/deb.sh");
    let mut build = command(script, [&binaries, world.dir()]);
    run(build.env("DEB_REVISION", revision).env("DPKG_DEB_COMPRESSOR_TYPE", "none")).unwrap();
    sh(&world.platform, "rm -f ./*.deb; mv ../rootnode-platform_*.deb .");
    sh(&world.host, "rm -f ./*.deb; mv ../rootnode-lab-host_*.deb .");
}

fn pids(machine: &Machine, units: &str) -> String {
    let pids = sh(machine, &format!("systemctl show --property=MainPID --value {units}"));
    assert!(!pids.lines().any(|pid| pid == "0"), "{units}: {pids}");
    pids
}

/// Follows the link as a browser does, through the gateway's TLS port.
fn open(world: &BareWorld, link: &str) {
    let curl = format!(
        "cd {}; curl -fsSL -m 20 --cacert fullchain.pem --cookie '' --connect-to ::127.0.0.1: -o /dev/null {link}",
        world.platform.dir.display()
    );
    until_ok("the student's link", || world.platform.try_sh(&curl));
}

/// Returns the first student's link.
fn install(world: &BareWorld) -> String {
    let BareWorld { platform, host, .. } = world;
    paste(platform, "install.md", "1. The platform");
    // What the guide leaves to the operator: the policy, the image, a certificate, and one copy.
    fs::write(platform.path("/etc/rootnode/config/resource-policy.yaml"), policy(&[])).unwrap();
    paste(platform, "install.md", "2. Register a lab host");
    sh(platform, "mv /var/lib/rootnode/lab1.bundle ../host/");
    let said = paste(host, "install.md", "3. The lab host");
    assert!(said.contains("It offers labs"), "{said}");
    let docker = format!("unix://{}", host.path("/run/docker.sock"));
    image::import(&docker, image::NAME, &image::root_files(&[]).unwrap(), &[]).unwrap();
    sh(
        platform,
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=labs \
           -addext 'subjectAltName=DNS:labs.example.org,DNS:*.labs.example.org' -keyout privkey.pem -out fullchain.pem",
    );
    paste(platform, "install.md", "4. The gateway");
    let said = paste(platform, "install.md", "5. The first lab");
    let link = said.split_whitespace().find(|word| word.starts_with("https://labs.example.org/"));
    link.unwrap_or_else(|| panic!("no link in {said}")).into()
}

fn check_what_was_installed(BareWorld { platform, host, .. }: &BareWorld) {
    for (machine, units) in [(platform, PLATFORM_UNITS), (host, HOST_UNITS)] {
        let verify = format!(
            "for unit in {units}; do systemd-analyze verify --man=no --recursive-errors=no /usr/lib/systemd/system/$unit.service 2>&1; done"
        );
        let said = sh(machine, &verify);
        assert!(!units.split(' ').any(|unit| said.contains(unit)), "{said}");
    }
    let manuals = sh(
        platform,
        "dpkg-deb -x ./*.deb /run/unpacked; cd /run/unpacked/usr/share
         bash -n bash-completion/completions/platform-server.bash; cat <(zcat man/man1/platform-server-add-host.1.gz) <(ls man/man1)",
    );
    assert!(manuals.contains("ROOTNODE_PKI_DIR") && manuals.contains("rootnode.1.gz"), "{manuals}");

    let reads = |user: &str, file: &str| {
        platform.try_sh(&format!("runuser -u {user} -- test -r /etc/rootnode/{file}")).is_ok()
    };
    for secret in ["key", "pki/ca.key", "pki/controller.key"] {
        assert!(reads("rootnode", secret) && !reads("rootnode_gateway", secret), "{secret}");
    }
    assert!(!reads("nobody", "server.env") && !reads("nobody", "gateway/gateway.key"));
    assert_eq!(sh(host, "echo $(ls /etc/rootnode/pki)"), "ca.crt host-lab1.crt host-lab1.key");
    let proxy = pids(host, "egress-proxy");
    assert_eq!(sh(host, &format!("stat -c %U /proc/{proxy}")), "rootnode_proxy");
    assert_eq!(sh(host, "docker info --format '{{.LiveRestoreEnabled}}'"), "true");

    // The canary needs the most of the agent's capabilities.
    let checks = sh(platform, "rootnode-admin doctor --canary || true");
    let canary: Vec<_> = checks.lines().filter(|line| line.contains("canary")).collect();
    assert!(canary.len() > 1 && canary.iter().all(|line| line.starts_with("pass")), "{checks}");
    assert!(checks.contains("pass  seed-file"), "{checks}");
}

fn upgrade(world: &BareWorld) {
    let BareWorld { platform, host, .. } = world;
    let untouched = || {
        [
            pids(platform, "platform-gateway"),
            pids(host, "labhost-agent egress-proxy docker"),
            sh(host, "docker inspect --format '{{.State.StartedAt}}' $(docker ps -q)"),
            sh(host, "cat /etc/docker/daemon.json /etc/rootnode/*.{env,conf}"),
            sh(platform, "cat /etc/rootnode/{key,*.env,config/*}"),
        ]
    };
    sh(host, r#"echo '{"live-restore": true}' >/etc/docker/daemon.json"#);
    let (before, server) = (untouched(), pids(platform, "platform-server"));
    hand_out_packages(world, "2");
    let [on_platform, on_host] = &blocks("operations.md", "Upgrade", "sh")[..] else { panic!() };
    sh(platform, on_platform);
    sh(host, on_host);
    for (machine, package) in [(platform, "platform"), (host, "lab-host")] {
        assert!(sh(machine, &format!("dpkg-query -W rootnode-{package}")).ends_with("-2"));
    }
    assert_eq!(untouched(), before);
    assert_ne!(pids(platform, "platform-server"), server);
}

#[test]
fn the_guide_gives_a_lab_that_outlives_an_upgrade_and_a_restore() {
    let world = BareWorld::boot();
    let BareWorld { platform, host, .. } = &world;
    hand_out_packages(&world, "1");
    let link = install(&world);
    open(&world, &link);
    check_what_was_installed(&world);

    upgrade(&world);
    open(&world, &link);

    paste(platform, "operations.md", "Back up");
    sh(
        platform,
        "runuser -u postgres -- dropdb --force rootnode; rm -r /etc/rootnode/{key,pki,gateway}",
    );
    paste(platform, "operations.md", "Restore a database");
    open(&world, &link);
    sh(
        platform,
        &blocks("install.md", "5. The first lab", "sh").concat().replace("first-student", "second"),
    );

    // Removal stops the services, and keeps what cannot be made again.
    sh(host, "apt-get purge -y rootnode-lab-host; ! pgrep -x 'labhost-agent|egress-proxy'");
    sh(
        platform,
        "apt-get purge -y rootnode-platform; test -s /etc/rootnode/pki/ca.key; ! pgrep -x platform-server",
    );
    // A first install leaves an operator's daemon.json alone too.
    let kept = sh(host, "apt-get install -y ./*.deb >/dev/null; cat /etc/docker/daemon.json");
    assert_eq!(kept, r#"{"live-restore": true}"#);
}
