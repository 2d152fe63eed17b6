//! Whether a privileged container could start, judged without starting one.

use std::{fs, path::Path};

use bollard::models::SystemInfo;
use caps::Capability;
use rootnode_doctor::Check;

use super::dockerd::Dockerd;

const ID: &str = "privileged";
/// From this release on, Docker asks only for the capabilities that it has itself.
const ADAPTS_SINCE: u32 = 23;
/// Without these, k3s can neither mount nor set up its network.
const VITAL: [Capability; 2] = [Capability::CAP_SYS_ADMIN, Capability::CAP_NET_ADMIN];

struct Facts {
    docker_major: u32,
    /// The highest capability that the kernel knows.
    last_capability: u8,
    /// The bounding sets of dockerd and of process 1.
    dockerd: u64,
    init: Option<u64>,
}

fn bounding_set(process: &Path) -> Option<u64> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    let set = status.lines().find_map(|line| line.strip_prefix("CapBnd:"))?;
    u64::from_str_radix(set.trim(), 16).ok()
}

pub fn check(info: &SystemInfo, dockerd: &Dockerd, needed: bool) -> Option<Check> {
    let last_capability = fs::read_to_string("/proc/sys/kernel/cap_last_cap").ok()?;
    let facts = Facts {
        docker_major: info.server_version.as_ref()?.split('.').next()?.parse().ok()?,
        last_capability: last_capability.trim().parse().ok()?,
        dockerd: bounding_set(dockerd.process.as_ref()?)?,
        init: bounding_set(Path::new("/proc/1")),
    };
    Some(judge(&facts, needed))
}

fn judge(facts: &Facts, needed: bool) -> Check {
    let mut missing: Vec<_> = caps::all().into_iter().collect();
    missing
        .retain(|cap| cap.index() <= facts.last_capability && facts.dockerd & cap.bitmask() == 0);
    missing.sort_by_key(Capability::index);
    if missing.is_empty() {
        return Check::pass(ID, "dockerd can grant every capability");
    }
    let (fatal, outcome) = if facts.docker_major < ADAPTS_SINCE {
        (true, "no privileged lab can start (\"unable to apply caps\"): this Docker asks for all")
    } else if missing.iter().any(|cap| VITAL.contains(cap)) {
        (true, "k3s cannot run in a privileged lab: it needs to mount and to set up a network")
    } else {
        (false, "privileged labs start with fewer than all")
    };
    let names = missing.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let detail = format!("dockerd's capability bounding set lacks {names}, so {outcome}");
    let withheld = facts.init.is_some_and(|init| missing.iter().any(|c| init & c.bitmask() == 0));
    let fix = if withheld {
        "# Process 1 lacks it too, so nothing on this machine can grant it. Use a full VM, or give\n\
         # templates cap_add in place of privileged. This shows the set that a machine starts with:\n\
         grep CapBnd /proc/1/status"
    } else {
        "for unit in containerd docker; do mkdir -p /etc/systemd/system/$unit.service.d\n\
         printf '[Service]\\nCapabilityBoundingSet=~\\n' >/etc/systemd/system/$unit.service.d/rootnode.conf; done\n\
         systemctl daemon-reload && systemctl restart containerd docker"
    };
    Check::flaw(fatal && needed, ID, detail, fix)
}

#[cfg(test)]
mod tests {
    use rootnode_doctor::Status;

    use super::*;

    const ALL: u64 = 0x1ff_ffff_ffff;
    /// Recorded where `docker run --privileged` fails with Docker 20.10.24.
    const RECORDED: Facts = Facts {
        docker_major: 20,
        last_capability: 40,
        dockerd: 0x1ff_feff_ffff,
        init: Some(0x1ff_feff_ffff),
    };

    fn verdict(facts: &Facts) -> Check {
        judge(facts, true)
    }

    #[test]
    fn the_capability_that_keeps_privileged_labs_from_starting_is_named() {
        let check = verdict(&RECORDED);
        assert_eq!(check.status, Status::Fail);
        assert!(check.detail.contains("lacks CAP_SYS_RESOURCE, so no privileged lab can start"));
        assert!(check.fix.unwrap().contains("full VM"));
        let by_its_unit = verdict(&Facts { init: Some(ALL), ..RECORDED });
        assert!(by_its_unit.fix.unwrap().contains("CapabilityBoundingSet=~"));
        assert_eq!(judge(&RECORDED, false).status, Status::Warn);
    }

    #[test]
    fn the_verdict_follows_the_kernel_and_dockers_release() {
        let no_mounts = ALL & !Capability::CAP_SYS_ADMIN.bitmask();
        for (facts, status) in [
            (Facts { dockerd: ALL, ..RECORDED }, Status::Pass),
            (Facts { dockerd: ALL >> 3, last_capability: 37, ..RECORDED }, Status::Pass),
            (Facts { docker_major: 28, ..RECORDED }, Status::Warn),
            (Facts { docker_major: 28, dockerd: no_mounts, ..RECORDED }, Status::Fail),
        ] {
            assert_eq!(verdict(&facts).status, status);
        }
    }
}
