//! A platform and a lab host, both Debian VMs, with the outside around them.

use std::{
    env, fs,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
    time::Instant,
};

use parking_lot::Mutex;
use rootnode_tests::{
    api::{Api, items, text},
    command::build_dir,
    image as standin,
    wait::{self, until, until_ok},
    world::{self, Machine, PLATFORM, Scratch, host_address},
};
use serde_json::Value;

use crate::{
    internet,
    machine::{Vm, image, shell_word},
};

/// Emulated processors are about this many times slower.
const SLOWDOWN: u32 = 5;
pub const POLICY: &str = "/etc/rootnode/config/resource-policy.yaml";
/// The lab host's spare disks. Requests queue for the slow one, which takes 200 a second.
pub const SPARE_DISK: &str = "/dev/vdb";
pub const SLOW_DISK: &str = "/dev/vdc";
const LAB_IMAGE_DISK: &str = "/dev/vdd";

pub struct Site {
    pub platform: Vm,
    pub host: Vm,
    pub outside: Arc<Machine>,
    began: Instant,
    failed: Mutex<Vec<String>>,
    pub dir: Scratch,
}

impl Site {
    pub fn boot() -> Self {
        wait::slow_down(SLOWDOWN);
        let (dir, began) = (Scratch::new(), Instant::now());
        let outside = Arc::new(world::outside(dir.path()));
        let spare = dir.path().join("spare.img");
        fs::File::create(&spare).unwrap().set_len(8 << 30).unwrap();
        let drives = [
            format!("file={}", spare.display()),
            format!("file={},throttling.iops-total=200", spare.display()),
            format!("file={}", image("kubernetes.tar").display()),
        ];
        let platform = Vm::start(&outside, "platform", PLATFORM, 2048, &[]);
        let host = Vm::start(&outside, "host", &host_address(1), 10240, &drives);
        internet::start(&outside);
        let site = Self { platform, host, outside, began, failed: Mutex::default(), dir };
        site.on_both(Vm::wait_until_booted);
        site.platform.forward(7080);
        site
    }

    pub fn on_both(&self, work: impl Fn(&Vm) + Sync) {
        thread::scope(|scope| {
            scope.spawn(|| work(&self.platform));
            work(&self.host);
        });
    }

    /// These tests are long, so they say where they are.
    pub fn step(&self, name: &str) {
        eprintln!("[{:4} s] {name}", self.began.elapsed().as_secs());
    }

    /// Runs one part of a test. If it fails the others still run, since a boot takes minutes, and
    /// the test fails at its end.
    pub fn part(&self, name: &str, part: impl FnOnce()) {
        self.step(name);
        if catch_unwind(AssertUnwindSafe(part)).is_err() {
            self.failed.lock().push(name.into());
        }
    }

    pub fn api(&self) -> Api {
        let key = self.platform.sh("cat /etc/rootnode/key");
        Api::new("http://127.0.0.1:7080", &key, Some(self.outside.network.clone()))
    }

    /// Waits until the server goes by it.
    pub fn apply_policy(&self, policy: &str) {
        let reloads =
            || self.platform.sh("journalctl -u platform-server | grep -c 'reloaded ' || true");
        let before = reloads();
        self.platform.write(POLICY, policy);
        until("the new policy", reloads, |now| *now != before);
    }

    pub fn import_standin(&self) {
        let file = self.dir.path().join("standin.tar");
        fs::write(&file, standin::root_files(&[]).unwrap()).unwrap();
        let changes = r#"-c 'CMD ["/bin/standin-lab"]' -c 'ENV PATH=/bin'"#;
        self.host.feed(&file, &format!("docker import {changes} - {}", standin::NAME));
    }

    /// Under the name that the shipped policy gives. Its `k3s` only runs its arguments.
    pub fn import_kubernetes(&self) {
        self.outside.sh(&format!(
            r#"cd {}; mkdir extra; cp {}/vm/guest/* {}/standin-lab extra
               install -D hub.crt extra/etc/ssl/certs/ca-certificates.crt
               printf '#!/bin/sh\nexec "$@"\n' | install -D /dev/stdin extra/usr/local/bin/k3s
               find extra -type f -printf '%P\n' | tar -C extra -T - -b 1 --owner=0 --group=0 -c | head -c -1024 >extra.tar"#,
            self.outside.dir.display(),
            env!("CARGO_MANIFEST_DIR"),
            build_dir().display()
        ));
        let import = r#"docker import -c 'CMD ["/cluster.sh"]' - rootnode-academy:1.4.0"#;
        let script = format!("cat - {LAB_IMAGE_DISK} | {import}");
        self.host.feed(&self.outside.dir.join("extra.tar"), &script);
    }

    /// Changes `daemon.json` with a jq filter, and waits until the host takes labs again.
    pub fn reconfigure_docker(&self, filter: &str) {
        self.host.sh(&format!(
            "jq '{filter}' /etc/docker/daemon.json >new.json; mv new.json /etc/docker/daemon.json
             systemctl reset-failed docker; systemctl restart docker"
        ));
        self.import_standin();
        self.api().send("POST", "/hosts/lab1/enable", "").expect(200);
        self.api().wait_until_healthy();
    }

    /// Runs a script as the lab's root.
    pub fn try_exec(&self, lab: &Value, script: &str) -> anyhow::Result<String> {
        let container = text(&lab["container_id"]);
        self.host.try_sh(&format!("docker exec {container} sh -ec {}", shell_word(script)))
    }

    #[track_caller]
    pub fn exec(&self, lab: &Value, script: &str) -> String {
        self.try_exec(lab, script).unwrap()
    }

    /// Follows a student's link from outside, as a browser does, and returns one page of their lab.
    pub fn visit(&self, lab: &Value, page: &str) -> String {
        let curl = format!(
            r#"cd {}; get() {{ curl -fsSL -m 60 --cacert fullchain.pem -b jar -c jar "$@"; }}
               get "$(get -o /dev/null -w '%{{url_effective}}' {}){page}""#,
            self.outside.dir.display(),
            text(&lab["url"])
        );
        until_ok("the student's link", || self.outside.try_sh(&curl))
    }

    /// `rootnode-admin doctor`, which must have nothing else to say.
    pub fn doctor(&self, flags: &str) -> Checks {
        let said = self.platform.sh(&format!("rootnode-admin doctor --json {flags} 2>&1 || true"));
        Checks(items(serde_json::from_str(&said).unwrap_or_else(|_| panic!("{said}"))))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let failed = self.failed.lock();
        if !thread::panicking() && failed.is_empty() {
            return;
        }
        for vm in [&self.platform, &self.host] {
            let journal = "journalctl -qn 20 -u 'platform-*' -u labhost-agent -u docker; dmesg | sed -n /DENIED/p";
            eprintln!("--- {}\n{}", vm.name, vm.try_sh(journal).unwrap_or_default());
            eprintln!("nsenter -t {} -n -m {}", self.outside.pid(), vm.ssh());
        }
        if env::var_os("ROOTNODE_VM_KEEP").is_some() {
            eprintln!("The VMs stay until you press Ctrl-C.");
            loop {
                thread::park();
            }
        }
        assert!(thread::panicking(), "these parts failed: {failed:?}");
    }
}

#[derive(Debug)]
pub struct Checks(pub Vec<Value>);

impl Checks {
    /// The check with this id, of the platform or of the host, which must have this status.
    #[track_caller]
    pub fn expect(&self, id: &str, status: &str) -> &Value {
        let named = |check: &&Value| text(&check["id"]).trim_start_matches("hosts/lab1/") == id;
        let check = self.0.iter().find(named).unwrap_or_else(|| panic!("no {id} in {self:#?}"));
        assert_eq!(check["status"], status, "{check:#}");
        check
    }

    pub fn not_passed(&self) -> Vec<&str> {
        let others = self.0.iter().filter(|check| check["status"] != "pass");
        others.map(|check| text(&check["id"]).trim_start_matches("hosts/lab1/")).collect()
    }
}
