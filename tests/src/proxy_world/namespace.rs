//! The network namespace. It has a loopback interface and nothing else, so no packet can leave.

use nix::sched::{CloneFlags, unshare};

use super::{OWN, POOL};
use crate::command::{command, run};

/// Moves this thread, and all that it starts from now on, into a new namespace.
pub fn seal() {
    unshare(CloneFlags::CLONE_NEWNET).expect("making a network namespace, which needs root");
    // The setting is the namespace's own. Closed connections would use up the ports in a long run.
    std::fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0").unwrap();
    ip("link set lo up");
    ip(&format!("address add {OWN}/32 dev lo"));
    // A local route makes a range answer without making it the host's own addresses.
    for range in [POOL, "203.0.113.0/24", "192.168.5.0/24"] {
        ip(&format!("route add local {range} dev lo"));
    }
}

pub fn ip(arguments: &str) {
    run(&mut command("ip", arguments.split(' '))).unwrap();
}
