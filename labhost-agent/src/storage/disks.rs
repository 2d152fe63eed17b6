//! The file systems that labs write to: what is free on each, and how much they have grown.

use std::{
    collections::BTreeMap,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, statfs};
use tokio::sync::{Semaphore, watch};

use super::{INODE_BYTES, Kind, MB, Reserve, Resource};
use crate::{
    docker::{Docker, Engine},
    settings::Settings,
};

const SAMPLE_EVERY: Duration = Duration::from_millis(200);
/// Two, so that one lab with millions of files does not hold up the rest.
const WALKS_AT_ONCE: usize = 2;
const DEFAULT_FLOOR_MB: u32 = 1024;
/// k3s evicts every pod once the host's disk has less than 5% free.
const HEALTHY_PERCENT: u64 = 6;
/// With less than this, Docker's own bookkeeping may fail.
const EXHAUSTED_BYTES: u64 = 4 * MB;

/// How one kind of room stands on one file system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    pub free: u64,
    /// What labs are to leave free.
    pub floor: u64,
    /// With less free than this, no lab starts.
    pub healthy: u64,
}

pub struct Disk {
    pub dir: PathBuf,
    pub device: u64,
    pub blocks: Room,
    /// `None` where they are not a fixed number.
    pub inodes: Option<Room>,
    /// btrfs counts a write only once it has left memory, up to 30 s later.
    counts_late: bool,
}

impl Disk {
    pub fn read(dir: &Path, min_free_mb: Option<u32>) -> io::Result<Self> {
        let (disk, device) = (statfs(dir)?, dir.metadata()?.dev());
        let block = disk.block_size().unsigned_abs();
        let floor = u64::from(min_free_mb.unwrap_or(DEFAULT_FLOOR_MB)) * MB;
        let share = min_free_mb.map_or(disk.blocks() * block / 100 * HEALTHY_PERCENT, |_| 0);
        let free = disk.blocks_available() * block;
        let inodes = (disk.files() > 0).then(|| {
            let floor = floor.min(disk.files().saturating_mul(INODE_BYTES) / 100 * HEALTHY_PERCENT);
            Room { free: disk.files_free().saturating_mul(INODE_BYTES), floor, healthy: floor }
        });
        let blocks = Room { free, floor, healthy: floor.max(share) };
        let counts_late = disk.filesystem_type() == BTRFS_SUPER_MAGIC;
        Ok(Self { dir: dir.into(), device, blocks, inodes, counts_late })
    }

    /// The one that holds writable layers, and the one that holds volumes if that is another.
    pub fn all_of(engine: &Engine, min_free_mb: Option<u32>) -> Vec<Self> {
        let dirs = [&engine.layer_root, &engine.data_root];
        let mut disks: Vec<_> = dirs.iter().flat_map(|dir| Self::read(dir, min_free_mb)).collect();
        disks.dedup_by_key(|disk| disk.device);
        disks
    }

    fn rooms(&self) -> impl Iterator<Item = (Resource, Room)> {
        let inodes = self.inodes.map(|room| ((self.device, Kind::Inodes), room));
        [((self.device, Kind::Blocks), self.blocks)].into_iter().chain(inodes)
    }

    /// Why no lab may start.
    pub fn problem(&self) -> Option<String> {
        let ((_, kind), room) = self.rooms().find(|(_, room)| room.free < room.healthy)?;
        let least = match kind {
            Kind::Blocks => format!("{} MB", room.healthy / MB),
            Kind::Inodes => format!("{} inodes", room.healthy / INODE_BYTES),
        };
        Some(format!("the disk of {} has less than {least} free", self.dir.display()))
    }
}

#[derive(Clone, Default, PartialEq)]
struct Level {
    /// The sum of every rise in use since the agent started.
    grown_mb: u64,
    free_gb: u32,
    problem: Option<String>,
}

pub struct Disks {
    min_free_mb: Option<u32>,
    state_dir: PathBuf,
    level: watch::Sender<Level>,
    pub(super) walks: Semaphore,
}

impl Disks {
    pub fn new(settings: &Settings) -> Self {
        Self {
            min_free_mb: settings.min_free_disk_mb,
            state_dir: settings.state_dir.clone(),
            level: watch::Sender::default(),
            walks: Semaphore::new(WALKS_AT_ONCE),
        }
    }

    pub fn free_gb(&self) -> u32 {
        self.level.borrow().free_gb
    }

    pub fn problem(&self) -> Option<String> {
        self.level.borrow().problem.clone()
    }

    pub(super) fn grown_mb(&self) -> u64 {
        self.level.borrow().grown_mb
    }

    pub(super) async fn until_grown_to(&self, mb: u64) {
        let _ = self.level.subscribe().wait_for(|level| level.grown_mb >= mb).await;
    }

    fn read(&self, docker: &Docker) -> Vec<Disk> {
        let Some(engine) = docker.last_engine() else { return Vec::new() };
        let mut disks = Disk::all_of(&engine, self.min_free_mb);
        for disk in disks.iter_mut().filter(|disk| disk.counts_late) {
            disk.blocks.free =
                disk.blocks.free.saturating_sub(memory_figure("Dirty:").unwrap_or(0));
        }
        disks
    }

    pub(super) fn rooms(&self, docker: &Docker) -> BTreeMap<Resource, Room> {
        self.read(docker).iter().flat_map(Disk::rooms).collect()
    }

    /// Each file system that the agent or Docker writes to has one reserve.
    fn reserved(&self, mut disks: Vec<Disk>) -> Vec<Disk> {
        if let Ok(own) = Disk::read(&self.state_dir, self.min_free_mb) {
            disks.retain(|disk| disk.device != own.device);
            disks.push(own);
        }
        disks
    }

    /// Draws on the reserve of each file system that is full.
    pub fn make_room(&self, docker: &Docker) {
        for disk in self.reserved(self.read(docker)) {
            if disk.rooms().any(|(_, room)| room.free < EXHAUSTED_BYTES) {
                Reserve::in_dir(&disk.dir).release();
            }
        }
    }

    pub async fn sample(&self, docker: &Docker) {
        let (mut last, mut grown) = (BTreeMap::new(), 0);
        loop {
            let disks = self.read(docker);
            for disk in &disks {
                let fall = |(resource, room): (Resource, Room)| {
                    last.insert(resource, room.free).unwrap_or_default().saturating_sub(room.free)
                };
                grown += disk.rooms().map(fall).max().unwrap_or_default();
            }
            let free = disks.iter().map(|disk| disk.blocks.free).min().unwrap_or_default();
            let problem = disks.iter().find_map(Disk::problem);
            let now = Level { grown_mb: grown / MB, free_gb: (free >> 30) as u32, problem };
            self.level.send_if_modified(|level| std::mem::replace(level, now.clone()) != now);

            for disk in self.reserved(disks) {
                let reserve = Reserve::in_dir(&disk.dir);
                if disk.rooms().all(|(_, room)| room.free > room.floor) && !reserve.is_full() {
                    // What cannot be set aside now is tried again at the next sample.
                    let _ = tokio::task::spawn_blocking(move || reserve.fill()).await;
                }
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
