//! The sealed test world: machines on a LAN that has no link to the real machine's network.
//!
//! `outside` holds the LAN's bridge, and plays the trusted LAN, the resolver and the internet.
//! Unless a test says otherwise, the platform drops every connection that a lab host opens to it.

mod addresses;
mod browser;
mod gateway;
mod lab_host;
mod machine;
mod platform;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

pub use addresses::{GATEWAY_PORT, GATEWAY_URL, INTERNET, LAN, PLATFORM, SENTINEL, host_address};
pub use browser::Browser;
pub use gateway::{Socket, Visitor, converse, lab_hostname};
pub use lab_host::{Daemon, LabHost, daemon_settings, remove_cgroup};
pub use machine::{Machine, Network};
pub use platform::{DATABASE, KEY, Platform};
use rootnode_certs::{Authority, Role};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    api::{Api, items},
    command::build_dir,
    wait::until,
};

/// A policy whose default template, `lab`, is the stand-in. Each pair is a further template: its
/// name, and the keys in which it differs, in YAML's flow style.
pub fn policy(templates: &[(&str, &str)]) -> String {
    let template = |(name, keys): &(&str, &str)| {
        let defaults = [
            ("image", crate::image::NAME),
            ("memory_mb", "256"),
            ("reserve_memory_mb", "8"),
            ("cap_add", "[NET_ADMIN, NET_RAW]"),
            ("health", "{ path: /api/health, contains: is running }"),
        ];
        let kept =
            defaults.iter().filter(|(key, _)| !format!(" {keys}").contains(&format!(" {key}:")));
        let kept: String = kept.map(|(key, value)| format!("{key}: {value}, ")).collect();
        format!("  {name}: {{ {kept}{keys} }}\n")
    };
    let templates: String = [("lab", "")].iter().chain(templates).map(template).collect();
    format!("reaper_interval: 200ms\ndefault_template: lab\ntemplates:\n{templates}")
}

pub struct World {
    pub api: Api,
    pub hosts: Vec<LabHost>,
    pub platform: Platform,
    pub outside: Machine,
    /// Error logs that hold this text are expected. Any other fails the test.
    pub expected_error: Option<&'static str>,
    dir: Scratch,
}

impl World {
    /// One lab host with the shipped Docker settings.
    pub fn new(templates: &[(&str, &str)]) -> Self {
        Self::with(Daemon::Shipped, templates)
    }

    pub fn with(daemon: Daemon, templates: &[(&str, &str)]) -> Self {
        Self::running(&build_dir(), daemon, templates)
    }

    /// With the programs in this directory.
    pub fn running(programs: &Path, daemon: Daemon, templates: &[(&str, &str)]) -> Self {
        let dir = Scratch::new();
        let outside = outside(dir.path());
        let ca = Authority::create(&dir.path().join("pki"), tomorrow()).expect("a CA");
        let controller = ca.issue(&Role::Controller, &[], tomorrow()).expect("a certificate");
        controller.save(&dir.path().join("pki"), "controller").expect("saving it");

        let (platform, host) = std::thread::scope(|scope| {
            let host = scope.spawn(|| lab_host(dir.path(), &outside, 1, daemon, programs));
            let machine = Machine::boot(&dir.path().join("platform"));
            machine.install(programs);
            plug_in(&outside, &machine, PLATFORM);
            (Platform::new(machine), host.join().expect("the lab host boots"))
        });
        platform.machine.sh(
            "nft 'add table inet one-way; add chain inet one-way input { type filter hook input priority 0; }
                  add rule inet one-way input iifname eth0 meta nfproto ipv4 ct state != { established, related } drop'",
        );
        fs::write(platform.config("resource-policy.yaml"), policy(templates)).expect("writing");
        let seed = format!(
            "hosts:\n  - lab_host_id: {}\n    endpoint: https://{}:7443\n    tls_ca_path: ../../pki/ca.crt\n    \
             tls_cert_path: ../../pki/controller.crt\n    tls_key_path: ../../pki/controller.key\n",
            host.id, host.address
        );
        fs::write(platform.config("lab-hosts.seed.yaml"), seed).expect("writing");
        let api = platform.start_server();
        api.wait_until_healthy();
        Self { api, hosts: vec![host], platform, outside, expected_error: None, dir }
    }

    pub fn host(&self) -> &LabHost {
        &self.hosts[0]
    }

    pub fn pki(&self) -> PathBuf {
        self.dir.path().join("pki")
    }

    /// Boots another lab host. The platform does not know of it yet.
    pub fn add_host(&mut self) {
        let number = self.hosts.len() as u8 + 1;
        self.hosts.push(lab_host(
            self.dir.path(),
            &self.outside,
            number,
            Daemon::Shipped,
            &build_dir(),
        ));
    }

    /// Boots further lab hosts and adds them through the API.
    pub fn grow_to(&mut self, hosts: usize) {
        while self.hosts.len() < hosts {
            self.add_host();
            let host = &self.hosts[self.hosts.len() - 1];
            let body = format!(r#"{{"endpoint": "https://{}:7443"}}"#, host.address);
            self.api.send("PUT", &format!("/hosts/{}", host.id), &body).expect(200);
        }
        let ready = |hosts: &Vec<Value>| hosts.iter().all(|host| host["images"][0].is_string());
        until("the hosts", || items(self.api.get("/hosts")), ready);
    }

    /// Waits until the platform has noticed that the first lab host does not answer.
    #[track_caller]
    pub fn wait_until_host_is_missed(&self) {
        until(
            "the host to be missed",
            || self.api.get("/hosts"),
            |hosts| hosts[0]["problem"].is_string(),
        );
    }

    /// Cuts the first lab host's power and gives it back. Only its disk survives, and nothing is
    /// started on it.
    pub fn power_cycle_host(&mut self) {
        let host = &mut self.hosts[0];
        host.machine.halt();
        let _ = self.outside.try_sh(&format!("ip link delete {}", cable(&host.address)));
        host.machine = Machine::boot(&host.machine.dir);
        plug_in(&self.outside, &host.machine, &host.address);
    }

    /// Pulls the first lab host's cable, or puts it back.
    pub fn partition(&self, cut: bool) {
        let change = if cut { "nomaster" } else { "master lan" };
        self.outside.sh(&format!("ip link set {} {change}", cable(&self.host().address)));
    }

    /// Replaces the policy file. The server reloads it shortly.
    pub fn write_policy(&self, text: &str) {
        fs::write(self.platform.config("resource-policy.yaml"), text).expect("writing the policy");
    }

    /// Replaces the policy file with a good one, and waits until the first server goes by it.
    #[track_caller]
    pub fn apply_policy(&self, text: &str) {
        let reloads = || self.platform.machine.log("server-7080").matches("reloaded ").count();
        let before = reloads();
        self.write_policy(text);
        until("the new policy", reloads, |now| *now > before);
    }

    /// How often a server has connected to a lab host and compared its listing.
    pub fn connections(&self) -> usize {
        self.logs().matches(": connected").count()
    }

    /// Everything that our own processes have logged.
    pub fn logs(&self) -> String {
        let ours = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            ["server", "agent", "proxy", "gateway"].iter().any(|program| name.starts_with(program))
        };
        self.dir.logs().iter().filter(|log| ours(log)).flat_map(fs::read_to_string).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let unexpected = |line: &&str| {
            (line.contains(" ERROR ") || line.contains("panicked"))
                && !self.expected_error.is_some_and(|expected| line.contains(expected))
        };
        if !std::thread::panicking() {
            assert_eq!(self.logs().lines().find(unexpected), None);
        }
    }
}

pub fn tomorrow() -> SystemTime {
    SystemTime::now() + Duration::from_secs(24 * 60 * 60)
}

/// The machine that holds the LAN's bridge, `lan`.
pub fn outside(world: &Path) -> Machine {
    let outside = Machine::boot(&world.join("outside"));
    outside.sh(&format!(
        "ip link add lan address 02:00:00:00:77:01 type bridge; ip link set lan up; ip address add {LAN}/24 dev lan
         ip address add {INTERNET}/32 dev lo; ip address add fd00:77::1/64 dev lan nodad"
    ));
    outside
}

fn lab_host(
    world: &Path,
    outside: &Machine,
    number: u8,
    daemon: Daemon,
    programs: &Path,
) -> LabHost {
    let (pki, address) = (world.join("pki"), host_address(number));
    let role = Role::Host(format!("host-{number}").parse().expect("a host id"));
    let issued = Authority::open(&pki)
        .and_then(|ca| ca.issue(&role, &[address.parse()?], tomorrow()))
        .and_then(|identity| identity.save(&pki, &role.file_stem()));
    issued.expect("the host's certificate");
    let machine = Machine::boot(&world.join(format!("host-{number}")));
    machine.install(programs);
    plug_in(outside, &machine, &address);
    let host = LabHost::new(machine, number, daemon, world);
    // So that nothing but the firewall keeps labs and the outside apart.
    outside.sh(&format!("ip route add {}.0.0/16 via {address}", host.pool));
    host
}

fn cable(address: &str) -> String {
    format!("to-{}", last_octet(address))
}

fn last_octet(address: &str) -> &str {
    address.rsplit('.').next().unwrap_or_default()
}

fn plug_in(outside: &Machine, machine: &Machine, address: &str) {
    let (cable, octet) = (cable(address), last_octet(address));
    let [here, there] = [outside, machine].map(|machine| machine.pid().to_string());
    // Both ends are born inside the world. The fixed hardware address outlives a power cycle.
    let mut link =
        crate::command::command("ip", ["link", "add", &cable, "netns", &here, "type", "veth"]);
    link.args(["peer", "eth0", "address", &format!("02:00:00:00:77:{octet}"), "netns", &there]);
    outside.network.enter(|| crate::command::run(&mut link)).expect("making a cable");
    outside.sh(&format!("ip link set {cable} master lan up"));
    machine.sh(&format!(
        "ip link set eth0 up; ip address add {address}/24 dev eth0; ip route add default via {LAN}
         ip address add fd00:77::{octet}/64 dev eth0 nodad; echo 0 >/proc/sys/net/ipv4/ip_forward"
    ));
}

/// A world's directory. A failed test prints the end of every log in it.
pub struct Scratch(TempDir);

impl Scratch {
    /// In /var/tmp, which is a real disk where /tmp may be memory, and is short enough for sockets.
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        let mut builder = tempfile::Builder::new();
        let builder = builder.prefix("rootnode-").permissions(fs::Permissions::from_mode(0o755));
        Self(builder.tempdir_in("/var/tmp").expect("a directory for the world"))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    fn logs(&self) -> Vec<PathBuf> {
        let entries =
            |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|e| e.path());
        let files = entries(self.path()).flat_map(|machine| entries(&machine));
        files.filter(|file| file.extension().is_some_and(|extension| extension == "log")).collect()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        for log in self.logs().into_iter().filter(|_| std::thread::panicking()) {
            let text = fs::read_to_string(&log).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            eprintln!(
                "--- {}\n{}",
                log.display(),
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}
