//! Takes back the blocks that a stopped lab reserved and never wrote to.
//!
//! `fallocate` fills a disk faster than any watchdog can act. Such blocks read as zeros, and so do
//! the holes that take their place, so no file changes.

use std::{fs::File, io, os::unix::fs::MetadataExt, path::PathBuf};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, OFlag, PosixFadviseAdvice, fallocate, openat, posix_fadvise},
    sys::stat::{Mode, SFlag},
    unistd::{Whence, lseek},
};

use crate::{
    docker::{Container, Docker},
    tree::{self, Entry},
};

/// The container must not run, or a write could land in a hole as it is punched.
pub async fn reclaim(docker: &Docker, container: &Container) -> anyhow::Result<()> {
    let upper = docker.upper_dir(container).await?;
    let dirs: Vec<_> = container.volume_dirs.iter().cloned().chain(upper).collect();
    Ok(tokio::task::spawn_blocking(move || reclaim_in(&dirs)).await??)
}

/// Goes on past a file that fails, and returns the first error.
fn reclaim_in(dirs: &[PathBuf]) -> io::Result<()> {
    let mut failure = None;
    for dir in dirs {
        tree::walk(dir, |entry| {
            if entry.is(SFlag::S_IFREG) && entry.stat.st_blocks > 0 {
                failure = failure.take().or(punch_unwritten(entry).err());
            }
            Ok(())
        })?;
    }
    failure.map_or(Ok(()), Err)
}

fn punch_unwritten(entry: &Entry) -> io::Result<()> {
    let open = |access| {
        let flags = access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        openat(entry.parent, entry.name, flags, Mode::empty()).map(File::from)
    };
    let file = open(OFlag::O_RDONLY)?;
    // Zeros that were only read into the cache would count as data.
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    let (before, size) = (file.metadata()?, entry.stat.st_size);
    let (mut holes, mut at) = (Vec::new(), 0);
    while at < size {
        let start = lseek(&file, at, Whence::SeekHole)?;
        at = match lseek(&file, start, Whence::SeekData) {
            Err(Errno::ENXIO) => size,
            data => data?,
        };
        holes.extend((start < at).then_some((start, at - start)));
    }
    let written = size - holes.iter().map(|(_, length)| length).sum::<i64>();
    // The last block is partly used, and one more may hold attributes.
    if entry.stat.st_blocks * 512 <= written + 2 * entry.stat.st_blksize {
        return Ok(());
    }
    let file = open(OFlag::O_WRONLY)?;
    let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    for (start, length) in holes {
        fallocate(&file, punch, start, length)?;
    }
    // This frees what was reserved past the end.
    file.set_len(before.size())?;
    file.set_modified(before.modified()?)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::FileExt};

    use super::*;

    #[test]
    fn reserved_blocks_are_freed_and_every_byte_stays() {
        // Where /tmp is memory, /var/tmp is still a disk.
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        let path = dir.path().join("file");
        let file = File::create(&path).unwrap();
        fallocate(&file, FallocateFlags::empty(), 0, 8 << 20).unwrap();
        fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, 16 << 20).unwrap();
        file.write_all_at(b"synced", 5000).unwrap();
        file.sync_all().unwrap();
        let mut content = fs::read(&path).unwrap();
        file.write_all_at(b"cached", 5 << 20).unwrap();
        content[5 << 20..][..6].copy_from_slice(b"cached");
        let before = file.metadata().unwrap();

        reclaim_in(&[dir.path().into()]).unwrap();
        let after = file.metadata().unwrap();
        assert!(after.blocks() <= before.blocks() / 4, "{} blocks", after.blocks());
        assert_eq!(after.modified().unwrap(), before.modified().unwrap());
        assert!(fs::read(&path).unwrap() == content);
    }
}
