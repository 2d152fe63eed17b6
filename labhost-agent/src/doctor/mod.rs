//! The checks of a lab host, for `labhost-agent doctor` and the `Doctor` call alike.
//!
//! They look only at the machine, never at a running agent's memory, so they give the same answer
//! with the agent up or down. Only `canary` changes anything.

pub mod canary;
mod chains;
mod daemon;
mod disk;
mod dockerd;
mod firewall;
mod kernel;
mod look;
mod nested;
mod network;
mod privileged;
mod shares;
mod state;

use std::process::ExitCode;

use rootnode_doctor::{Check, Options, certificate};
use rootnode_proto::labhost::DoctorRequest;

use crate::{docker::Docker, settings::Settings};

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    options: Options,
    /// An image that must be on this host. Repeatable.
    #[arg(long = "image", value_name = "IMAGE")]
    images: Vec<String>,
    /// Fail, and not just warn, if this host cannot run nested labs.
    #[arg(long)]
    nested: bool,
    /// Fail, and not just warn, if this host cannot run privileged k3s labs.
    #[arg(long)]
    privileged: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Command {
    pub fn run(self) -> ExitCode {
        let Self { options, images, nested, privileged, settings } = self;
        let needs =
            DoctorRequest { images, nested, privileged, planned_labs: options.planned_labs };
        options.report(async { Ok(examine(&settings, &needs).await) })
    }
}

pub async fn examine(settings: &Settings, needs: &DoctorRequest) -> Vec<Check> {
    let planned = match needs.planned_labs {
        0 => Options::PLANNED_LABS,
        labs => labs.min(Options::MAX_PLANNED_LABS),
    };
    let docker = Docker::new(settings);
    let (daemon, firewall, proxy) = tokio::join!(
        daemon::checks(settings, &docker, needs, planned),
        firewall::checks(&docker, settings.subnet_pool),
        network::proxy(&settings.proxy_socket),
    );
    let mut checks = state::checks(&settings.state_dir);
    checks.push(certificate::check("certificate", &settings.tls_files(), &settings.role()));
    checks.extend(daemon.into_iter().chain(firewall));
    checks.extend(network::forwarding());
    checks.extend(network::subnets(settings.subnet_pool, planned));
    checks.push(proxy);
    checks.extend(shares::network(settings.uplink_mbit).await);
    checks.push(kernel::modules(needs.nested || needs.privileged));
    checks.extend(kernel::limits(planned));
    checks
}
