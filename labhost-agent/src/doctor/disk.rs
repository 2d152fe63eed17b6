//! The file systems under labs' files: whether they hold labs to their size, and what is free.

use std::fs;

use rootnode_doctor::Check;

use super::dockerd::Dockerd;
use crate::{
    docker::Engine,
    storage::{Disk, MB},
};

const MB_PER_LAB: u64 = 1024;
/// The native snapshotter copies an image whole for each of its layers and each container. That is
/// about 1 GB for k3s's own pods, and 4.5 GB for one exercise with a large image.
const MB_PER_CLUSTER: u64 = 6 * 1024;

pub fn checks(
    engine: &Engine,
    dockerd: &Dockerd,
    min_free_mb: Option<u32>,
    planned: u32,
    clusters: bool,
) -> Vec<Check> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok();
    let storage = mounts.map(|mounts| enforcement(engine, &mounts, dockerd));
    let mb_per_lab = if clusters { MB_PER_CLUSTER } else { MB_PER_LAB };
    let room = room(&Disk::all_of(engine, min_free_mb), planned, mb_per_lab, dockerd);
    storage.into_iter().chain(room).collect()
}

fn enforcement(engine: &Engine, mounts: &str, dockerd: &Dockerd) -> Check {
    const ID: &str = "storage";
    let fields = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let holding = fields.filter(|mount| mount.len() > 3 && engine.layer_root.starts_with(mount[1]));
    let options = holding.max_by_key(|mount| mount[1].len()).map_or("", |mount| mount[3]);
    let driver = &engine.driver;
    if engine.offers_quota && (driver != "overlay2" || options.contains("prjquota")) {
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

/// A lab's files may all be in its layer or all in volumes, so the emptier disk does not count.
fn room(disks: &[Disk], planned: u32, mb_per_lab: u64, dockerd: &Dockerd) -> Option<Check> {
    const ID: &str = "disk";
    let problem = disks.iter().find_map(Disk::problem);
    let disk = disks.iter().min_by_key(|disk| disk.blocks.free)?;
    let free = format!("{} MB are free under {}", disk.blocks.free / MB, disk.dir.display());
    let wanted = disk.blocks.healthy / MB + mb_per_lab * u64::from(planned);
    let detail = match &problem {
        Some(problem) => format!("{problem}, so no lab starts"),
        None if disk.blocks.free / MB >= wanted => return Some(Check::pass(ID, free)),
        None => format!("{free}, and {planned} labs want {wanted} MB"),
    };
    let fix = format!(
        "# If this frees too little, grow the disk. Never prune containers: some are suspended labs.\n\
         {} image prune --force",
        dockerd.cli
    );
    Some(Check::flaw(problem.is_some(), ID, detail, fix))
}

#[cfg(test)]
mod tests {
    use rootnode_doctor::Status;

    use super::*;

    #[tokio::test]
    async fn xfs_counts_only_when_dockers_own_mount_has_project_quotas() {
        let json = r#"{"Driver": "overlay2", "DockerRootDir": "/var/lib/docker",
                      "DriverStatus": [["Backing Filesystem", "xfs"]]}"#;
        let engine = Engine::new(&serde_json::from_str(json).unwrap()).await;
        let status = |outer: &str, inner: &str| {
            let mounts = format!("/dev/b /var/lib xfs rw,{inner} 0 0\n/dev/a / xfs rw,{outer} 0 0");
            enforcement(&engine, &mounts, &Dockerd::default()).status
        };
        assert_eq!(status("noquota", "prjquota"), Status::Pass);
        assert_eq!(status("prjquota", "noquota"), Status::Warn);
    }

    #[test]
    fn free_space_is_judged_against_the_reserve_and_then_the_plan() {
        let status = |free_mb| {
            let mut disk = Disk::read("/".as_ref(), Some(1000)).unwrap();
            (disk.blocks.free, disk.inodes) = (free_mb * MB, None);
            room(&[disk], 2, MB_PER_LAB, &Dockerd::default()).unwrap().status
        };
        assert_eq!([999, 1000, 3048].map(status), [Status::Fail, Status::Warn, Status::Pass]);
    }
}
