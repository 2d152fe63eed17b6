//! Tests on two Debian VMs, of what needs systemd, cgroup v2, a user namespace or a privileged lab.

#![allow(clippy::unwrap_used)]

mod breakout;
mod cluster;
mod disks;
mod install;
mod internet;
mod machine;
mod packages;
mod shares;
mod site;
mod upgrade;
