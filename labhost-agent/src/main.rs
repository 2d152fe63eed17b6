//! The lab host's agent. It is told each lab's wanted state over gRPC (`grpc`), makes that durable
//! (`labs`), and converges on it (`converge`) with Docker, the firewall and the proxy.

mod agent;
mod bandwidth;
mod bridge;
mod cgroup;
mod converge;
mod docker;
mod doctor;
mod egress;
mod firewall;
mod grpc;
mod health;
mod images;
mod install;
mod labs;
mod metrics;
mod namespace;
mod oom;
mod outbox;
mod program;
mod remap;
mod roster;
mod settings;
mod slots;
mod status;
mod storage;
mod subnet;
mod sweep;
mod tree;
mod work;

use std::process::ExitCode;

use clap::Parser;

use crate::settings::Settings;

/// Runs students' labs on this machine for a RootNode platform.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve the platform over mTLS gRPC. Labs keep running when the agent stops.
    Serve(Settings),
    /// Check this machine, and say how to fix what is wrong. It changes nothing.
    Doctor(doctor::Command),
    /// Check and install the bundle that `platform-server add-host` made for this host.
    Install(install::Command),
}

fn main() -> ExitCode {
    match rootnode_service::command_line() {
        Command::Serve(settings) => rootnode_service::run(agent::serve(settings)),
        Command::Doctor(command) => command.run(),
        Command::Install(command) => rootnode_service::run(async { command.run() }),
    }
}
