//! A running lab's cgroup, for what Docker neither sets nor reports.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

const MOUNT: &str = "/sys/fs/cgroup";
/// A pod takes about three. The kernel has 65,535 memory cgroups in all, and without a free one no
/// container starts.
const MAX_DESCENDANTS: u32 = 1000;

pub fn is_v2() -> bool {
    statfs(MOUNT).is_ok_and(|mount| mount.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

#[derive(Clone, PartialEq)]
pub struct Cgroup(PathBuf);

/// How often a memory limit was reached with nothing left to reclaim.
#[derive(Clone, Copy, Default)]
pub struct OomCounts {
    pub own_limit: u64,
    pub limits_inside: u64,
}

impl Cgroup {
    /// Under version 1, the memory controller's.
    pub fn of(container_id: &str, pid: i64) -> Option<Self> {
        let (marker, mount) =
            if is_v2() { ("0::/", MOUNT.into()) } else { (":memory:/", format!("{MOUNT}/memory")) };
        let listed = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let (_, path) = listed.lines().find_map(|line| line.split_once(marker))?;
        // The process may have moved to a cgroup inside, whose name the lab chose.
        let depth = path.split('/').position(|part| part.contains(container_id))?;
        Some(Self(Path::new(&mount).join(path.split('/').take(depth + 1).collect::<PathBuf>())))
    }

    /// Those of the cgroups inside it too.
    pub fn processes(&self) -> Vec<u32> {
        let (mut processes, mut pending) = (Vec::new(), vec![self.0.clone()]);
        while let Some(dir) = pending.pop() {
            let listed = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
            processes.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
            let entries = fs::read_dir(dir).into_iter().flatten().flatten();
            let inside = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(inside.map(|entry| entry.path()));
        }
        processes
    }

    pub fn limit_descendants(&self) -> io::Result<()> {
        fs::write(self.0.join("cgroup.max.descendants"), MAX_DESCENDANTS.to_string())
    }

    /// `None` under version 1, and once the lab has ended.
    pub fn oom_counts(&self) -> Option<OomCounts> {
        let count = |file| {
            let events = fs::read_to_string(self.0.join(file)).ok()?;
            events.lines().find_map(|line| line.strip_prefix("oom ")?.parse::<u64>().ok())
        };
        let (own_limit, all) = (count("memory.events.local")?, count("memory.events")?);
        Some(OomCounts { own_limit, limits_inside: all.saturating_sub(own_limit) })
    }
}
