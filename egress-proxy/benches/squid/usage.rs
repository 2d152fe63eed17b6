//! What a process and its descendants use, as `/proc` tells it.

use std::fs;

/// `USER_HZ`, the unit of CPU times in `/proc`.
const TICKS_A_SECOND: f64 = 100.0;
/// They only start Squid, and are not charged to it.
const LAUNCHERS: [&str; 2] = ["unshare", "sh"];

struct Process {
    pid: u32,
    parent: u32,
    name: String,
    ticks: f64,
}

/// User and system time together.
pub fn cpu_seconds(root: u32) -> f64 {
    family(root).iter().map(|process| process.ticks).sum::<f64>() / TICKS_A_SECOND
}

pub fn resident_mb(root: u32) -> f64 {
    let kb = |process: &Process| -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid)).ok()?;
        status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
    };
    family(root).iter().filter_map(kb).sum::<f64>() * 1024.0 / 1e6
}

fn family(root: u32) -> Vec<Process> {
    let pids = fs::read_dir("/proc").unwrap().flatten();
    let mut others: Vec<_> =
        pids.filter_map(|e| read(e.file_name().to_str()?.parse().ok()?)).collect();
    let mut family = vec![read(root).unwrap()];
    while let Some(child) = others.iter().position(|o| family.iter().any(|f| f.pid == o.parent)) {
        family.push(others.swap_remove(child));
    }
    family.retain(|process| !LAUNCHERS.contains(&process.name.as_str()));
    family
}

fn read(pid: u32) -> Option<Process> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<_> = rest.split(' ').collect();
    let ticks = fields[11].parse::<f64>().ok()? + fields[12].parse::<f64>().ok()?;
    Some(Process { pid, parent: fields[1].parse().ok()?, name: name.into(), ticks })
}
