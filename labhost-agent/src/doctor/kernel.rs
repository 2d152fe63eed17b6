//! What every lab's k3s asks of the one kernel that they share: cgroups, modules and limits.

use std::{fs, path::Path};

use bollard::models::{SystemInfo, SystemInfoCgroupVersionEnum};
use rootnode_doctor::Check;

const MODULES: &str = include_str!("../../../deploy/lab-host/modules.conf");
/// The limits that all labs share, and how much of each 300 clusters want. The package sets at least
/// as much.
const LIMITS: [(&str, u64); 8] = [
    ("fs.inotify.max_user_instances", 16_384),
    ("fs.inotify.max_user_watches", 4_194_304),
    ("net.ipv4.neigh.default.gc_thresh2", 8192),
    ("net.ipv4.neigh.default.gc_thresh3", 16_384),
    ("net.netfilter.nf_conntrack_max", 2_097_152),
    ("kernel.keys.maxkeys", 1200),
    ("kernel.keys.maxbytes", 120_000),
    ("kernel.pty.max", 12_000),
];
const LIMITS_ARE_FOR: u64 = 300;
/// Those figures leave room to spare, so one fails only when it is this many times too low.
const FAILING_SHORTFALL: u64 = 4;

fn entries(file: &str) -> impl Iterator<Item = &str> {
    file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

pub fn sysctl(name: &str) -> Option<u64> {
    let path = Path::new("/proc/sys").join(name.replace('.', "/"));
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// A line that applies these `name=value` settings now, and again at every boot.
pub fn set_sysctls(settings: &str) -> String {
    format!("sysctl -w {settings} | tee -a /etc/sysctl.d/99-rootnode.conf")
}

pub fn cgroups(info: &SystemInfo) -> Option<Check> {
    const ID: &str = "cgroups";
    let fix = r#"# This takes effect at the next boot.
mkdir -p /etc/default/grub.d
echo 'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX systemd.unified_cgroup_hierarchy=1 cgroup_enable=memory"' >/etc/default/grub.d/rootnode.cfg
update-grub"#;
    let limits =
        [("memory_mb", info.memory_limit), ("cpus", info.cpu_cfs_quota), ("pids", info.pids_limit)];
    let lost: Vec<_> =
        limits.iter().filter(|(_, held)| *held == Some(false)).map(|(key, _)| *key).collect();
    if !lost.is_empty() {
        let detail = format!("no lab starts, since Docker cannot hold {}", lost.join(", "));
        return Some(Check::fail(ID, detail, fix));
    }
    match info.cgroup_version? {
        SystemInfoCgroupVersionEnum::_2 => Some(Check::pass(ID, "version 2")),
        SystemInfoCgroupVersionEnum::_1 => {
            Some(Check::warn(ID, "version 1, which Kubernetes refuses from 1.35 on", fix))
        }
        SystemInfoCgroupVersionEnum::EMPTY => None,
    }
}

pub fn modules(needed: bool) -> Check {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let built_in = fs::read_to_string(format!("/lib/modules/{}/modules.builtin", release.trim()));
    let built_in = built_in.unwrap_or_default();
    judge_modules(needed, |name| {
        // One that is built in and has no parameters is not in /sys/module.
        Path::new("/sys/module").join(name).exists()
            || built_in.contains(&format!("/{name}.ko"))
            || name == "br_netfilter" && Path::new("/proc/sys/net/bridge").exists()
    })
}

fn judge_modules(needed: bool, loaded: impl Fn(&str) -> bool) -> Check {
    const ID: &str = "modules";
    let missing = entries(MODULES).filter(|name| !loaded(name)).collect::<Vec<_>>().join(" ");
    if missing.is_empty() {
        return Check::pass(ID, "those that k3s needs are loaded");
    }
    let fix = format!(
        "modprobe -a {missing} && printf '%s\\n' {missing} >>/etc/modules-load.d/rootnode.conf"
    );
    Check::flaw(needed, ID, format!("k3s needs, and cannot load from a lab: {missing}"), fix)
}

pub fn limits(planned: u32) -> Option<Check> {
    judge_limits(planned, sysctl)
}

fn judge_limits(planned: u32, read: impl Fn(&str) -> Option<u64>) -> Option<Check> {
    const ID: &str = "kernel-limits";
    let seen = |(name, wanted): (&'static str, u64)| {
        Some((name, read(name)?, (wanted * u64::from(planned)).div_ceil(LIMITS_ARE_FOR)))
    };
    let seen: Vec<_> = LIMITS.into_iter().filter_map(seen).collect();
    let (mut details, mut settings, mut fatal) = (Vec::new(), Vec::new(), false);
    for (name, now, wanted) in seen.iter().filter(|(_, now, wanted)| now < wanted) {
        details.push(format!("{name} is {now}, and {planned} labs want {wanted}"));
        settings.push(format!("{name}={wanted}"));
        fatal |= now * FAILING_SHORTFALL < *wanted;
    }
    if details.is_empty() {
        let detail = format!("the {} that can be read suit {planned} labs", seen.len());
        return (!seen.is_empty()).then(|| Check::pass(ID, detail));
    }
    Some(Check::flaw(fatal, ID, details.join("\n"), set_sysctls(&settings.join(" "))))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rootnode_doctor::Status;

    use super::*;

    /// Recorded on an untuned lab host.
    const RECORDED: [(&str, u64); 6] = [
        ("fs.inotify.max_user_instances", 1024),
        ("fs.inotify.max_user_watches", 206_336),
        ("net.ipv4.neigh.default.gc_thresh1", 128),
        ("net.ipv4.neigh.default.gc_thresh2", 131_072),
        ("net.ipv4.neigh.default.gc_thresh3", 262_144),
        ("net.netfilter.nf_conntrack_max", 262_144),
    ];

    #[test]
    fn limits_are_judged_against_the_plan_and_the_fix_raises_only_those_that_fall_short() {
        let mut kernel = HashMap::from(RECORDED);
        let judge = |planned, kernel: &HashMap<&str, u64>| {
            judge_limits(planned, |name| kernel.get(name).copied()).unwrap()
        };
        let statuses = [10, 30, 300].map(|planned| judge(planned, &kernel).status);
        assert_eq!(statuses, [Status::Pass, Status::Warn, Status::Fail]);
        let fix = judge(300, &kernel).fix.unwrap();
        for (name, value) in fix.split(' ').filter_map(|word| word.split_once('=')) {
            let value = value.parse().unwrap();
            assert!(kernel.insert(name, value).unwrap() < value);
        }
        assert_eq!(judge(300, &kernel).status, Status::Pass);
    }

    #[test]
    fn the_shipped_limits_suit_what_they_say_and_unreadable_ones_get_no_verdict() {
        let file = include_str!("../../../deploy/lab-host/sysctl.conf");
        assert!(file.contains(&format!("Sized for {LIMITS_ARE_FOR} labs")));
        let shipped = |name: &str| {
            Some(entries(file).find_map(|line| line.strip_prefix(name)?[3..].parse().ok()).unwrap())
        };
        assert_eq!(judge_limits(300, shipped).unwrap().status, Status::Pass);
        assert_eq!(judge_limits(301, shipped).unwrap().status, Status::Warn);
        assert_eq!(judge_limits(300, |_| None), None);
    }

    #[test]
    fn a_missing_module_is_named_and_fails_only_where_k3s_is_wanted() {
        assert_eq!(judge_modules(true, |_| true).status, Status::Pass);
        assert_eq!(judge_modules(false, |name| name != "vxlan").status, Status::Warn);
        let check = judge_modules(true, |name| name == "overlay");
        assert_eq!(check.status, Status::Fail);
        assert!(check.fix.unwrap().starts_with("modprobe -a br_netfilter vxlan &&"));
    }

    #[test]
    fn cgroup_v1_warns_and_a_missing_controller_fails() {
        let status = |json| cgroups(&serde_json::from_str(json).unwrap()).map(|check| check.status);
        assert_eq!(status(r#"{"CgroupVersion": "2", "PidsLimit": true}"#), Some(Status::Pass));
        assert_eq!(status(r#"{"CgroupVersion": "1", "PidsLimit": true}"#), Some(Status::Warn));
        assert_eq!(status(r#"{"CgroupVersion": "2", "MemoryLimit": false}"#), Some(Status::Fail));
        assert_eq!(status("{}"), None);
    }
}
