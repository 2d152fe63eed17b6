//! A lab host's machine: a private dockerd, the agent and the proxy.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, OnceLock},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{
    Machine, Network,
    addresses::{LAN, SENTINEL, host_address},
};
use crate::{
    api::text,
    command::{as_user, command, run},
    image,
    wait::until_ok,
};

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Daemon {
    /// With [`daemon_settings`].
    #[default]
    Shipped,
    /// With Docker's defaults: iptables, forwarding and masquerading on.
    Stock,
    /// As shipped, with its data on a loop-mounted btrfs.
    Btrfs,
    /// As shipped, with its data on a loop-mounted ext4, whose free space no other test changes.
    Ext4,
}

pub struct LabHost {
    pub machine: Machine,
    pub id: String,
    pub address: String,
    /// The first two octets of its subnet pool.
    pub pool: String,
    daemon: Daemon,
    cgroup: String,
    pki: PathBuf,
    /// Added to the agent's environment from its next start on.
    agent_env: Mutex<Vec<(String, String)>>,
}

/// `deploy/lab-host/daemon.json` without its remapping, which would add a user to the machine.
pub fn daemon_settings() -> Value {
    let shipped = include_str!("../../../deploy/lab-host/daemon.json");
    let mut settings: serde_json::Map<_, _> = serde_json::from_str(shipped).expect("JSON");
    settings.remove("userns-remap");
    settings.into()
}

fn standin_files() -> &'static [u8] {
    static FILES: OnceLock<Vec<u8>> = OnceLock::new();
    FILES.get_or_init(|| image::root_files(&[]).expect("the image"))
}

impl LabHost {
    pub(super) fn new(machine: Machine, number: u8, daemon: Daemon, world: &Path) -> Self {
        let name = world.file_name().unwrap_or_default().to_string_lossy();
        let host = Self {
            machine,
            id: format!("host-{number}"),
            address: host_address(number),
            pool: format!("10.{}", 212 + u32::from(number)),
            daemon,
            cgroup: format!("{name}-{number}"),
            pki: world.join("pki"),
            agent_env: Mutex::default(),
        };
        fs::write(host.file("allowlist.conf"), "allowed.example\n").expect("writing the allowlist");
        fs::create_dir(host.file("proxy")).expect("making the proxy's directory");
        chown(host.file("proxy"), Some(NOBODY), None).expect("giving it to the proxy");
        let file_system = match daemon {
            Daemon::Shipped | Daemon::Stock => None,
            Daemon::Btrfs => Some("btrfs"),
            Daemon::Ext4 => Some("ext4"),
        };
        if let Some(kind) = file_system {
            let dir = host.machine.dir.display();
            host.machine.sh(&format!(
                "cd {dir}; truncate -s 4G disk; mkfs.{kind} -q disk; mkdir docker; mount -o loop disk docker"
            ));
        }
        host.start_docker();
        host.import(image::NAME, standin_files(), &[]);
        host.start_proxy();
        host.start_agent();
        host
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.machine.dir.join(name)
    }

    pub fn docker_host(&self) -> String {
        format!("unix://{}", self.file("docker.sock").display())
    }

    pub fn import(&self, name: &str, files: &[u8], changes: &[&str]) {
        image::import(&self.docker_host(), name, files, changes).expect("importing an image");
    }

    /// Imports `with-volume`, which is the stand-in with `/data` as a volume.
    pub fn import_with_volume(&self) {
        self.import("with-volume", standin_files(), &["VOLUME /data"]);
    }

    /// Starts dockerd, after stopping one that runs as its service manager would.
    pub fn start_docker(&self) {
        self.machine.stop("dockerd", Signal::SIGTERM);
        let mut config: Value = match self.daemon {
            Daemon::Stock => json!({}),
            _ => daemon_settings(),
        };
        config["storage-driver"] =
            json!(if self.daemon == Daemon::Btrfs { "btrfs" } else { "overlay2" });
        config["data-root"] = json!(self.file("docker"));
        config["cgroup-parent"] = json!(format!("/{}", self.cgroup));
        config["exec-opts"] = json!(["native.cgroupdriver=cgroupfs"]);
        config["insecure-registries"] = json!([format!("{}/32", LAN)]);
        fs::write(self.file("daemon.json"), config.to_string()).expect("writing daemon.json");
        let mut dockerd = command("dockerd", ["-H", &self.docker_host(), "--config-file"]);
        self.machine.start("dockerd", dockerd.arg(self.file("daemon.json")));
        until_ok("dockerd", || self.try_docker(&["version"]));
    }

    pub fn start_proxy(&self) {
        let mut proxy = command("/run/bin/egress-proxy", ["--allowlist"]);
        proxy
            .arg(self.file("allowlist.conf"))
            .arg("--control-socket")
            .arg(self.file("proxy/control.sock"));
        self.machine.start("proxy", &as_user("nobody", proxy.env("SENTINEL", SENTINEL)));
    }

    /// `labhost-agent <subcommand>` with this host's settings.
    pub fn program(&self, subcommand: &str) -> Command {
        let mut agent = command("/run/bin/labhost-agent", [subcommand]);
        agent
            .env("ROOTNODE_HOST_ID", &self.id)
            .env("ROOTNODE_PKI_DIR", &self.pki)
            .env("ROOTNODE_STATE_DIR", self.file("state"))
            .env("ROOTNODE_SUBNET_POOL", format!("{}.0.0/16", self.pool))
            .env("ROOTNODE_PROXY_SOCKET", self.file("proxy/control.sock"))
            .env("DOCKER_HOST", self.docker_host())
            // The default is a share of a disk that others fill too.
            .env("ROOTNODE_MIN_FREE_DISK_MB", "1024")
            .env("SENTINEL", SENTINEL)
            .envs(self.agent_env.lock().expect("the settings").iter().cloned());
        agent
    }

    /// Starts the agent, after killing one that runs.
    pub fn start_agent(&self) {
        self.machine.start("agent", &self.program("serve"));
    }

    /// Restarts the agent with these settings added, and waits until it serves.
    pub fn reconfigure_agent(&self, settings: &[(&str, &str)]) {
        let owned = settings.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        self.agent_env.lock().expect("the settings").extend(owned);
        self.kill_agent();
        let starts = || self.machine.log("agent").matches("listening on").count();
        let before = starts();
        self.start_agent();
        crate::wait::until("the agent", starts, |now| *now > before);
    }

    pub fn kill_agent(&self) {
        self.machine.stop("agent", Signal::SIGKILL);
    }

    pub fn try_docker(&self, args: &[&str]) -> anyhow::Result<String> {
        run(command("docker", ["-H", &self.docker_host()]).args(args))
    }

    #[track_caller]
    pub fn docker(&self, args: &[&str]) -> String {
        self.try_docker(args).expect("docker succeeds")
    }

    #[track_caller]
    pub fn inspect(&self, environment: &Value) -> Value {
        let json =
            self.docker(&["inspect", "--format={{json .}}", text(&environment["container_id"])]);
        serde_json::from_str(&json).expect("JSON")
    }

    /// Runs a shell script in an environment's lab.
    pub fn try_exec(&self, environment: &Value, script: &str) -> anyhow::Result<String> {
        self.try_docker(&["exec", text(&environment["container_id"]), "sh", "-ec", script])
    }

    #[track_caller]
    pub fn exec(&self, environment: &Value, script: &str) -> String {
        self.try_exec(environment, script).expect("the script succeeds")
    }

    pub fn lab_network(&self, environment: &Value) -> Network {
        let pid = &self.inspect(environment)["State"]["Pid"];
        Network::open(&self.machine.path(&format!("/proc/{pid}/ns/net")))
    }

    pub fn table(&self) -> String {
        self.machine.try_sh("nft list table inet rootnode").unwrap_or_default()
    }

    /// The names of the containers, networks, volumes, bridges and chains that labs have here.
    pub fn objects(&self) -> BTreeSet<String> {
        let listed = [
            self.docker(&["ps", "--all", "--filter=name=rootnode-lab-", "--format={{.Names}}"]),
            self.docker(&["network", "ls", "--filter=name=rootnode-lab-", "--format={{.Name}}"]),
            self.docker(&["volume", "ls", "--format=volume-{{.Name}}"]),
            self.machine.sh("ip -brief link | cut -d' ' -f1"),
            self.table(),
        ];
        let ours = |word: &&str| {
            ["rootnode-lab-", "volume-", "rnl-", "ROOTNODE-ENV-"]
                .iter()
                .any(|p| word.starts_with(p))
        };
        let words = listed.iter().flat_map(|text| text.split([' ', '\n', ',']));
        words.filter(ours).map(String::from).collect()
    }
}

/// Cgroups are the one thing that outlives a machine's namespaces.
pub fn remove_cgroup(name: &str) {
    fn remove(dir: &Path) {
        for child in fs::read_dir(dir).into_iter().flatten().flatten() {
            remove(&child.path());
        }
        let _ = fs::remove_dir(dir);
    }
    let root = Path::new("/sys/fs/cgroup");
    let hierarchies = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
    hierarchies.chain([root.into()]).for_each(|hierarchy| remove(&hierarchy.join(name)));
}

impl Drop for LabHost {
    fn drop(&mut self) {
        self.machine.halt();
        remove_cgroup(&self.cgroup);
    }
}
