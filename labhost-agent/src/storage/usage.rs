//! Measures a lab's writable layer and volumes in blocks and inodes. Docker's own figure is apparent
//! size, which a lab can put far above or below the truth.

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
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use super::{INODE_BYTES, Kind, budget::Usage};
use crate::{
    cgroup::Cgroup,
    docker::{Container, Docker},
};

const DEADLINE: Duration = Duration::from_secs(10 * 60);
/// A lab that mounts a file system of its own can make a `stat` hang.
const OPEN_FILES_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
struct Size {
    blocks: u64,
    inodes: u64,
}

impl Usage {
    fn add(&mut self, disk: &Path, size: Size) -> anyhow::Result<()> {
        let device = disk.metadata().with_context(|| disk.display().to_string())?.dev();
        *self.held.entry((device, Kind::Blocks)).or_default() += size.blocks;
        *self.held.entry((device, Kind::Inodes)).or_default() += size.inodes;
        Ok(())
    }
}

pub async fn measure(docker: &Docker, container: &Container) -> anyhow::Result<Usage> {
    let engine = docker.last_engine().context("Docker has not described itself")?;
    let layer = match docker.upper_dir(container).await? {
        Some(upper) => size_of(&[upper]).await?,
        None => Size { blocks: docker.layer_size(&container.id).await?, inodes: 0 },
    };
    let mut usage = Usage::default();
    usage.add(&engine.layer_root, layer)?;
    usage.add(&engine.data_root, size_of(&container.volume_dirs).await?)?;
    if container.has_quota {
        usage.under_quota = layer.blocks;
    }
    if let Some(cgroup) = Cgroup::of(&container.id, container.pid) {
        let deleted = tokio::task::spawn_blocking(move || deleted_but_open(&cgroup));
        if let Ok(deleted) = timeout(OPEN_FILES_DEADLINE, deleted).await {
            usage.add(&engine.layer_root, deleted?)?;
        }
    }
    Ok(usage)
}

/// `find` copes with what a running lab's tree holds: any depth, and entries that move.
async fn size_of(dirs: &[PathBuf]) -> anyhow::Result<Size> {
    if dirs.is_empty() {
        return Ok(Size::default());
    }
    for dir in dirs {
        dir.metadata().with_context(|| dir.display().to_string())?;
    }
    let mut find = Command::new("find");
    // Each name of a file counts for its share of it.
    find.args(dirs)
        .args(["-xdev", "-type", "d", "-printf", "%b 1\\n", "-o", "-printf", "%b %n\\n"]);
    find.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut find = find.spawn().context("running find")?;
    let mut lines = BufReader::new(find.stdout.take().context("find has no output")?).lines();
    let sum = async {
        let mut size = Size::default();
        while let Some(line) = lines.next_line().await? {
            let (blocks, names) = line.split_once(' ').context("find printed no figures")?;
            let names = names.parse::<u64>()?.max(1);
            size.blocks += (blocks.parse::<u64>()? * 512).div_ceil(names);
            size.inodes += INODE_BYTES.div_ceil(names);
        }
        // Its exit status says only that a file vanished under it.
        find.wait().await?;
        Ok(size)
    };
    timeout(DEADLINE, sum).await.context("find took too long")?
}

/// A file that is deleted while open is in no directory, and still fills the disk.
fn deleted_but_open(cgroup: &Cgroup) -> Size {
    let descriptors = |pid| fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let deleted = cgroup.processes().into_iter().flat_map(descriptors).filter_map(|descriptor| {
        let path = descriptor.path();
        let file = fs::metadata(&path).ok().filter(|file| file.is_file() && file.nlink() == 0)?;
        let in_memory = statfs(&path).ok()?.filesystem_type() == TMPFS_MAGIC;
        (!in_memory).then(|| ((file.dev(), file.ino()), file.blocks() * 512))
    });
    let deleted: HashMap<_, _> = deleted.collect();
    Size { blocks: deleted.values().sum(), inodes: deleted.len() as u64 * INODE_BYTES }
}
