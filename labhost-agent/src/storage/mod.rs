//! Holds labs to `storage_mb`: by Docker's quota where that works, else by measuring.
//!
//! Measuring a lab walks its files, which is too slow to do for every lab every second. But no lab
//! grows by more than the whole disk does, and that takes one `statfs` to read. So a lab is
//! measured when the disk has grown by as much as the lab has room left.

mod meter;
mod usage;

use std::time::Duration;

use bollard::models::SystemInfo;
pub use meter::exceeded;
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, statfs};
use tokio::sync::{OnceCell, Semaphore, watch};

use crate::docker::{self, Container, Docker};

const MB: u64 = 1024 * 1024;
const SAMPLE_EVERY: Duration = Duration::from_millis(200);
/// Two, so that one lab with millions of files does not hold up the rest.
const WALKS_AT_ONCE: usize = 2;

/// What `storage_enforcement` says. A quota does not cover volumes.
pub fn enforcement(container: &Container) -> &'static str {
    if container.has_quota && container.volume_dirs.is_empty() { "quota" } else { "watchdog" }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Level {
    /// The sum of every rise in used space since the agent started, in MB.
    grown_mb: u64,
    nearly_full: bool,
    free_gb: u32,
}

/// The file system that holds Docker's data.
pub struct Disk {
    reserve_mb: u64,
    level: watch::Sender<Level>,
    walks: Semaphore,
    info: OnceCell<(String, bool)>,
}

impl Disk {
    pub fn new(reserve_mb: u32) -> Self {
        Self {
            reserve_mb: reserve_mb.into(),
            level: watch::Sender::default(),
            walks: Semaphore::new(WALKS_AT_ONCE),
            info: OnceCell::new(),
        }
    }

    async fn root_and_quota(&self, docker: &Docker) -> docker::Result<&(String, bool)> {
        let read = || async {
            let info = docker.info().await?;
            Ok((info.docker_root_dir.clone().unwrap_or_default(), offers_quota(&info)))
        };
        self.info.get_or_try_init(read).await
    }

    pub async fn offers_quota(&self, docker: &Docker) -> docker::Result<bool> {
        Ok(self.root_and_quota(docker).await?.1)
    }

    pub fn free_gb(&self) -> u32 {
        self.level.borrow().free_gb
    }

    pub fn problem(&self) -> Option<String> {
        let problem = || format!("Docker's disk has less than {} MB free", self.reserve_mb);
        self.level.borrow().nearly_full.then(problem)
    }

    pub async fn sample(&self, docker: &Docker) {
        let (mut last, mut grown) = (None, 0);
        loop {
            if let Ok((root, _)) = self.root_and_quota(docker).await
                && let Ok(disk) = statfs(root.as_str())
            {
                let free = disk.blocks_available() * disk.block_size().unsigned_abs();
                // btrfs counts a write only once it has left memory, up to 30 s later.
                let lags = disk.filesystem_type() == BTRFS_SUPER_MAGIC;
                let unwritten = lags.then(|| memory_figure("Dirty:")).flatten().unwrap_or_default();
                let (was_free, was_unwritten) =
                    last.replace((free, unwritten)).unwrap_or((free, unwritten));
                grown += was_free.saturating_sub(free) + unwritten.saturating_sub(was_unwritten);
                let nearly_full = free.saturating_sub(unwritten) / MB < self.reserve_mb;
                let now = Level { grown_mb: grown / MB, nearly_full, free_gb: (free >> 30) as u32 };
                self.level.send_if_modified(|level| std::mem::replace(level, now) != now);
            }
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    }
}

/// A line of /proc/meminfo, in bytes.
pub fn memory_figure(label: &str) -> Option<u64> {
    let memory = std::fs::read_to_string("/proc/meminfo").ok()?;
    let figure = memory.lines().find_map(|line| line.strip_prefix(label))?;
    Some(figure.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

/// The containerd image store accepts `size=` and ignores it, so only known drivers count. overlay2
/// on XFS also needs the `pquota` mount option, and refuses the create without it.
pub fn offers_quota(info: &SystemInfo) -> bool {
    let status = info.driver_status.iter().flatten();
    let has = |key: &str, value: &str| status.clone().any(|pair| *pair == [key, value]);
    match info.driver.as_deref() {
        _ if has("driver-type", "io.containerd.snapshotter.v1") => false,
        Some("btrfs" | "zfs") => true,
        Some("overlay2") => has("Backing Filesystem", "xfs"),
        _ => false,
    }
}
