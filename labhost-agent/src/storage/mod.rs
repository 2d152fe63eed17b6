//! Holds labs to `storage_mb`, and keeps any one of them from filling the host's disks.
//!
//! Measuring a lab walks its files, which is too slow to do for every lab every second. But no lab
//! grows by more than the disks do, and that takes one `statfs` to read. So a lab is measured when
//! the disks have grown by as much as the lab has room left.

mod budget;
mod disks;
mod meter;
mod reclaim;
mod reserve;
mod usage;

pub use budget::Budget;
pub use disks::{Disk, Disks, memory_figure};
pub use meter::Meter;
pub use reclaim::reclaim;
pub use reserve::Reserve;

use crate::docker::Container;

pub const MB: u64 = 1024 * 1024;
/// What a file counts for. ext4 makes one inode for this much disk, so inodes then run out no
/// sooner than blocks do.
const INODE_BYTES: u64 = 16 * 1024;

/// What `storage_enforcement` says. A quota does not cover volumes.
pub fn enforcement(container: &Container) -> &'static str {
    if container.has_quota && container.volume_dirs.is_empty() { "quota" } else { "watchdog" }
}

/// The two things that a file system runs out of. Both are counted in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Blocks,
    Inodes,
}

/// A file system's device number, and one of the two.
type Resource = (u64, Kind);
