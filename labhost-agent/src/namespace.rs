//! Work that the agent does from inside a lab's network namespace.

use std::{fs::File, thread};

use anyhow::{Context, anyhow};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
};

pub struct NetworkNamespace(File);

impl NetworkNamespace {
    pub fn of(pid: i64) -> anyhow::Result<Self> {
        File::open(format!("/proc/{pid}/ns/net")).map(Self).context("opening the lab's network")
    }

    /// On a thread of its own, since a thread stays in the namespace that it joins.
    pub fn enter<T: Send>(
        &self,
        work: impl FnOnce() -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        let enter = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).context("entering the lab's network")?;
            work()
        };
        thread::scope(|scope| scope.spawn(enter).join())
            .map_err(|_| anyhow!("the work in the lab's network crashed"))?
    }

    /// Lets privileged pods start, which mount `/sys` read-write. Each network namespace has a sysfs
    /// of its own, which Docker made read-only, and only the host's root can undo that. Its files
    /// still belong to the host's root.
    pub fn make_sysfs_writable(&self) -> anyhow::Result<()> {
        const NONE: Option<&str> = None;
        self.enter(|| {
            // These mounts end with the thread.
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
            mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), NONE)?;
            Ok(mount(NONE, "/sys", NONE, MsFlags::MS_REMOUNT, NONE)?)
        })
    }
}
