//! Whether the kernel shares disk and network bandwidth equally between labs.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use nix::sys::stat::{major, minor};
use rootnode_doctor::{Check, quote};

use super::look::{RESTART_AGENT, with_deadline};
use crate::{bandwidth::TO_LABS, docker::Engine, program::TC};

/// The scheduler files of the disks under a block device, through partitions and volume managers.
fn schedulers(device: PathBuf) -> Vec<PathBuf> {
    let whole = if device.join("partition").exists() { device.join("..") } else { device };
    let below = fs::read_dir(whole.join("slaves")).into_iter().flatten().flatten();
    let below: Vec<_> = below.flat_map(|entry| schedulers(entry.path())).collect();
    if below.is_empty() {
        fs::canonicalize(whole.join("queue/scheduler")).into_iter().collect()
    } else {
        below
    }
}

pub fn disk(engine: &Engine) -> Option<Check> {
    const ID: &str = "disk-shares";
    let device = engine.layer_root.metadata().ok()?.dev();
    let files = schedulers(format!("/sys/dev/block/{}:{}", major(device), minor(device)).into());
    files.first()?;
    let unfair = |file: &&PathBuf| fs::read_to_string(file).is_ok_and(|now| !now.contains("[bfq]"));
    let fixes: Vec<_> =
        files.iter().filter(unfair).map(|file| format!("echo bfq >{}", quote(file))).collect();
    Some(if fixes.is_empty() {
        Check::pass(ID, "BFQ shares the disk equally between labs")
    } else {
        let fix =
            format!("# The package's udev rule does this at each boot.\n{}", fixes.join("\n"));
        Check::warn(ID, "without BFQ, the lab that asks most often gets most of the disk", fix)
    })
}

pub async fn network(uplink_mbit: u32) -> Option<Check> {
    const ID: &str = "network-shares";
    if uplink_mbit == 0 {
        return None;
    }
    let queues = with_deadline(TC.run(&["qdisc", "show", "dev", TO_LABS], &[])).await;
    Some(if queues.is_ok_and(|queues| queues.contains("qdisc cake")) {
        Check::pass(ID, format!("CAKE shares {uplink_mbit} Mbit/s equally between labs"))
    } else {
        let fix = format!("modprobe -a ifb sch_cake && {RESTART_AGENT}");
        Check::warn(ID, "without CAKE, the lab with most connections gets most bandwidth", fix)
    })
}
