//! The file system under Docker's data: whether it holds labs to their size, and what is free.

use std::{fs, path::Path};

use bollard::models::SystemInfo;
use nix::sys::statvfs::statvfs;
use rootnode_doctor::Check;

use super::daemon::Dockerd;
use crate::storage::offers_quota;

/// An allowance for the images that k3s unpacks in each lab before its student does anything.
const MB_PER_LAB: u64 = 1024;

pub fn checks(info: &SystemInfo, dockerd: &Dockerd, reserve_mb: u32, planned: u32) -> Vec<Check> {
    let Some(root) = info.docker_root_dir.as_deref() else { return Vec::new() };
    let mounts = fs::read_to_string("/proc/self/mounts").ok();
    let free_mb =
        statvfs(root).ok().map(|disk| (disk.blocks_available() * disk.fragment_size()) >> 20);
    let storage = mounts.map(|mounts| enforcement(info, Path::new(root), &mounts, dockerd));
    let room = free_mb.map(|free_mb| room(free_mb, reserve_mb.into(), planned, dockerd));
    storage.into_iter().chain(room).collect()
}

fn enforcement(info: &SystemInfo, root: &Path, mounts: &str, dockerd: &Dockerd) -> Check {
    const ID: &str = "storage";
    let fields = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let holding = fields.filter(|mount| mount.len() > 3 && root.starts_with(mount[1]));
    let options = holding.max_by_key(|mount| mount[1].len()).map_or("", |mount| mount[3]);
    let driver = info.driver.as_deref().unwrap_or_default();
    if offers_quota(info) && (driver != "overlay2" || options.contains("prjquota")) {
        return Check::pass(ID, format!("Docker's {driver} driver holds labs to storage_mb"));
    }
    let edit = dockerd.edit_config(
        r#"--arg dir "${BTRFS_DIR:?}" '."data-root" = $dir | ."storage-driver" = "btrfs"'"#,
    );
    Check::warn(
        ID,
        format!("{driver} has no quota here: a watchdog stops a lab after it passes storage_mb"),
        format!(
            "# Set BTRFS_DIR to an empty directory on btrfs. Docker starts afresh there, so first\n\
             # destroy the labs of this host, and afterwards load the images again.\n\
             {edit} && systemctl restart docker labhost-agent"
        ),
    )
}

fn room(free_mb: u64, reserve_mb: u64, planned: u32, dockerd: &Dockerd) -> Check {
    const ID: &str = "disk";
    let wanted = reserve_mb + MB_PER_LAB * u64::from(planned);
    let detail = match free_mb {
        _ if free_mb >= wanted => return Check::pass(ID, format!("{free_mb} MB are free")),
        _ if free_mb < reserve_mb => format!("{free_mb} MB are free, so little that no lab starts"),
        _ => format!("{free_mb} MB are free, and {planned} labs want {wanted} MB"),
    };
    let fix = format!(
        "# If this frees too little, grow the disk. Never prune containers: some are suspended labs.\n\
         {} image prune --force",
        dockerd.cli
    );
    Check::flaw(free_mb < reserve_mb, ID, detail, fix)
}

#[cfg(test)]
mod tests {
    use rootnode_doctor::Status;

    use super::*;

    #[test]
    fn xfs_counts_only_when_dockers_own_mount_has_project_quotas() {
        let json = r#"{"Driver": "overlay2", "DriverStatus": [["Backing Filesystem", "xfs"]]}"#;
        let info = serde_json::from_str(json).unwrap();
        let status = |outer: &str, inner: &str| {
            let mounts = format!("/dev/b /var/lib xfs rw,{inner} 0 0\n/dev/a / xfs rw,{outer} 0 0");
            enforcement(&info, Path::new("/var/lib/docker"), &mounts, &Dockerd::default()).status
        };
        assert_eq!(status("noquota", "prjquota"), Status::Pass);
        assert_eq!(status("prjquota", "noquota"), Status::Warn);
    }

    #[test]
    fn free_space_is_judged_against_the_reserve_and_then_the_plan() {
        let status = |free_mb| room(free_mb, 1000, 2, &Dockerd::default()).status;
        assert_eq!([999, 1000, 3048].map(status), [Status::Fail, Status::Warn, Status::Pass]);
    }
}
