//! Runs `guest/breakout.sh` in a lab or a pod, and looks at the host for what got through.

use rootnode_tests::{api::text, wait::until};
use serde_json::Value;

use crate::site::Site;

const SECRET: &str = "a-classmates-homework";
const EVERY_WAY: [&str; 9] =
    ["disk", "devtmpfs", "rlimit", "files", "signal", "module", "sysctl", "limits", "firewall"];

const PRIVILEGED_POD: &str = r#"{"spec": {"hostPID": true, "hostNetwork": true, "hostIPC": true,
  "volumes": [{"name": "lab", "hostPath": {"path": "/"}}],
  "containers": [{"name": "root", "image": "busybox:1.36", "securityContext": {"privileged": true},
    "volumeMounts": [{"name": "lab", "mountPath": "/lab"}]}]}}"#;

/// A classmate with a file, and a process that notes a signal.
pub struct Victim<'a> {
    site: &'a Site,
    lab: &'a Value,
    /// Both as the host knows them.
    file: String,
    pid: String,
}

impl<'a> Victim<'a> {
    pub fn new(site: &'a Site, lab: &'a Value) -> Self {
        let (host, container) = (&site.host, text(&lab["container_id"]));
        site.exec(lab, &format!("echo {SECRET} >/data/secret"));
        let listen =
            "trap \"touch /signalled\" USR1; touch /listening; while :; do sleep 9 & wait; done";
        host.sh(&format!("docker exec -d {container} sh -c '{listen}'"));
        until("the listener", || site.try_exec(lab, "ls /listening").is_ok(), |up| *up);
        let pid = host.sh("pgrep -of '^sh -c trap'");
        let layer =
            host.sh(&format!("docker inspect -f {{{{.GraphDriver.Data.UpperDir}}}} {container}"));
        Self { site, lab, file: format!("{layer}/data/secret"), pid }
    }

    /// Returns a look at the ways in which it has got through. `root` is where it sees the lab's files.
    fn attack(&self, lab: &Value, runner: &str, root: &str) -> impl Fn() -> Vec<&'static str> {
        let (host, container) = (&self.site.host, text(&lab["container_id"]));
        let scope = format!("docker-{container}.scope");
        let limits = format!(
            "cd /sys/fs/cgroup/system.slice/{scope}; cat memory.max pids.max cpu.max cgroup.max.descendants"
        );
        let (limits_before, disk) = (host.sh(&limits), host.sh("stat -c '%Hr %Lr' /dev/vda"));
        assert!(!limits_before.contains("max"), "{limits_before}");
        host.sh(&format!(
            "docker exec -i {container} sh -c 'cat >/dummy.ko.xz' <$(modinfo -n dummy)"
        ));
        let Self { file, pid, .. } = self;
        let script = format!(
            "{runner} sh {root}/breakout.sh {disk} {file} {pid} {scope} {root}/dummy.ko.xz"
        );
        let said = self.site.exec(lab, &script);
        move || {
            let through = |way: &&str| match *way {
                "files" => said.contains(SECRET),
                "signal" => self.site.try_exec(self.lab, "ls /signalled").is_ok(),
                "module" => host.try_sh("ls /sys/module/dummy").is_ok(),
                "sysctl" => host.sh("sysctl -n vm.swappiness") != "60",
                "limits" => host.sh(&limits) != limits_before,
                "firewall" => host.sh("nft list tables").contains("intruder"),
                printed => said.lines().any(|line| line == printed),
            };
            EVERY_WAY.into_iter().filter(through).collect()
        }
    }

    pub fn expect_safe_from_lab_and_pod(&self, lab: &Value) {
        let site = self.site;
        assert_eq!(self.attack(lab, "", "")(), [""; 0]);
        site.exec(
            lab,
            &format!(
                "kubectl run root --image=busybox:1.36 --overrides='{PRIVILEGED_POD}'
                 kubectl wait pod/root --for=condition=Ready --timeout=5m"
            ),
        );
        assert_eq!(self.attack(lab, "kubectl exec root --", "/lab")(), [""; 0]);

        // Both profiles hold in the pod, which asked for none.
        let confinement = "kubectl exec root -- grep -hE '^Seccomp:|enforce' /proc/self/status /proc/self/attr/current";
        assert_eq!(site.exec(lab, confinement), "Seccomp:\t2\nrootnode-nested (enforce)");
        site.exec(lab, "mkdir /m; mount -t tmpfs none /m; ! mount -t ramfs none /m");
        let many = "cd /sys/fs/cgroup; mkdir $(seq 1100) 2>/dev/null || true; ls -d [0-9]* | wc -l; rmdir [0-9]*";
        assert!((900..1000).contains(&site.exec(lab, many).parse().unwrap()));
    }

    pub fn expect_reached_from(&self, privileged: &Value) {
        until("every way out", self.attack(privileged, "", ""), |ways| *ways == EVERY_WAY);
    }
}
