//! Blocks and inodes that are set aside, so that labs can be stopped and removed on a full disk.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use nix::fcntl::posix_fallocate;

use super::INODE_BYTES;

/// 32 MB.
const FILES: usize = 2048;

/// Files that are given up from the lowest number on, and made from the highest.
#[derive(Clone)]
pub struct Reserve(PathBuf);

impl Reserve {
    pub fn in_dir(dir: &Path) -> Self {
        Self(dir.join("rootnode-reserve"))
    }

    fn file(&self, number: usize) -> PathBuf {
        self.0.join(number.to_string())
    }

    pub fn is_full(&self) -> bool {
        self.file(0).exists()
    }

    pub fn fill(&self) -> io::Result<()> {
        if !self.0.exists() {
            fs::create_dir(&self.0)?;
        }
        for number in (0..FILES).rev() {
            let file = File::options().create(true).append(true).open(self.file(number))?;
            posix_fallocate(file, 0, INODE_BYTES as i64)?;
        }
        Ok(())
    }

    /// Gives up half of what is left, since a lab that is still writing may take that too. False
    /// when nothing was left.
    pub fn release(&self) -> bool {
        let left: Vec<_> = (0..FILES).map(|n| self.file(n)).filter(|file| file.exists()).collect();
        let half = &left[..left.len().div_ceil(2)];
        half.iter().filter(|file| fs::remove_file(file).is_ok()).count() > 0
    }
}
