//! What a process and its descendants use, as `/proc` tells it.

use std::{
    fs,
    time::{Duration, Instant},
};

/// `USER_HZ`, the unit of CPU times in `/proc`.
const TICKS_A_SECOND: f64 = 100.0;
/// They only start a program, and are not charged to it.
const LAUNCHERS: [&str; 2] = ["unshare", "sh"];

struct Process {
    pid: u32,
    parent: u32,
    name: String,
    ticks: f64,
}

/// User and system time together, with that of the children that have ended.
pub fn cpu_seconds(root: u32) -> f64 {
    family(root).iter().map(|process| process.ticks).sum::<f64>() / TICKS_A_SECOND
}

/// The share of one core that each of `roots` takes while `work` runs.
pub fn cpu_shares(roots: &[u32], work: impl FnOnce()) -> Vec<f64> {
    let before: Vec<_> = roots.iter().map(|root| cpu_seconds(*root)).collect();
    let began = Instant::now();
    work();
    let taken = began.elapsed().as_secs_f64();
    roots.iter().zip(before).map(|(root, before)| (cpu_seconds(*root) - before) / taken).collect()
}

/// Returns once the whole machine has been all but idle for a moment, or after a few seconds.
pub fn wait_for_quiet() {
    const MOMENT: Duration = Duration::from_millis(50);
    let busy_ticks = || {
        let stat = fs::read_to_string("/proc/stat").expect("/proc/stat");
        // user, nice and system.
        stat.split_whitespace().skip(1).take(3).flat_map(str::parse::<u64>).sum::<u64>()
    };
    for _ in 0..100 {
        let before = busy_ticks();
        std::thread::sleep(MOMENT);
        if busy_ticks() <= before + 1 {
            return;
        }
    }
}

/// A page that several processes share counts in full for each.
pub fn resident_mb(root: u32) -> f64 {
    memory_mb(root, "Rss:")
}

/// A page that several processes share is divided among them, so these figures can be added up.
pub fn proportional_mb(root: u32) -> f64 {
    memory_mb(root, "Pss:")
}

fn memory_mb(root: u32, label: &str) -> f64 {
    let kb = |process: &Process| -> Option<f64> {
        let memory = fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)).ok()?;
        memory.split_once(label)?.1.split_whitespace().next()?.parse().ok()
    };
    family(root).iter().filter_map(kb).sum::<f64>() * 1024.0 / 1e6
}

fn family(root: u32) -> Vec<Process> {
    let pids = fs::read_dir("/proc").expect("/proc").flatten();
    let mut others: Vec<_> =
        pids.filter_map(|e| read(e.file_name().to_str()?.parse().ok()?)).collect();
    let mut family = vec![read(root).expect("the process runs")];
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
    // utime, stime, cutime and cstime.
    let ticks = fields[11..15].iter().map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<_>>()?;
    Some(Process { pid, parent: fields[1].parse().ok()?, name: name.into(), ticks })
}
