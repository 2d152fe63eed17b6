//! Measures a lab's writable layer and volumes in blocks. Docker's own figure is apparent size,
//! which a lab can put far above or below the truth.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::Context;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use rootnode_proto::LabId;
use tokio::{process::Command, time::timeout};

use crate::docker::{Container, Docker};

const DEADLINE: Duration = Duration::from_secs(10 * 60);
/// A lab that mounts a file system of its own can make a `stat` hang.
const OPEN_FILES_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Leaves out a writable layer that Docker's quota holds.
    BeyondQuota,
    Everything,
}

pub async fn bytes(docker: &Docker, id: &LabId, scope: Scope) -> anyhow::Result<u64> {
    let Some(container) = docker.container(id).await? else { return Ok(0) };
    let mut dirs = container.volume_dirs.clone();
    let mut total = 0;
    if !container.has_quota || scope == Scope::Everything {
        match container.upper_dir.clone().or_else(|| mounted_upper_dir(&container)) {
            Some(upper) => dirs.push(upper),
            None => total += docker.layer_size(&container.id).await?,
        }
    }
    let proc = PathBuf::from(format!("/proc/{}/root/proc", container.pid));
    let deleted = tokio::task::spawn_blocking(move || deleted_but_open(&proc));
    if let Ok(deleted) = timeout(OPEN_FILES_DEADLINE, deleted).await {
        total += deleted?;
    }
    Ok(total + du(&dirs).await?)
}

/// The containerd image store names no layer, but its mount does.
fn mounted_upper_dir(container: &Container) -> Option<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    let mount = mounts.lines().find(|line| line.contains(&container.id))?;
    mount.split([' ', ',']).find_map(|option| option.strip_prefix("upperdir=")).map(Into::into)
}

/// `du` copes with what a hostile tree holds: any depth, hard links, and entries that move.
async fn du(dirs: &[PathBuf]) -> anyhow::Result<u64> {
    if dirs.is_empty() {
        return Ok(0);
    }
    for dir in dirs {
        dir.metadata().with_context(|| dir.display().to_string())?;
    }
    let mut du = Command::new("du");
    du.args(["-scxB1", "--"]).args(dirs).stdout(Stdio::piped()).stderr(Stdio::null());
    let du = du.kill_on_drop(true).spawn().context("running du")?;
    // Its exit status says only that a file vanished under it.
    let output = timeout(DEADLINE, du.wait_with_output()).await.context("du took too long")??;
    let output = String::from_utf8_lossy(&output.stdout);
    let total = output.lines().last().and_then(|line| line.split('\t').next()?.parse().ok());
    total.context("du printed no total")
}

/// A file that is deleted while open is in no directory, and still fills the disk.
fn deleted_but_open(proc: &Path) -> u64 {
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let descriptors = entries(proc).flat_map(|process| entries(&process.path().join("fd")));
    let deleted = descriptors.filter_map(|descriptor| {
        let path = descriptor.path();
        let file = fs::metadata(&path).ok().filter(|file| file.is_file() && file.nlink() == 0)?;
        let in_memory = statfs(&path).ok()?.filesystem_type() == TMPFS_MAGIC;
        (!in_memory).then(|| ((file.dev(), file.ino()), file.blocks() * 512))
    });
    deleted.collect::<HashMap<_, _>>().values().sum()
}
