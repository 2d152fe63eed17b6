use std::{
    net::IpAddr,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use clap::{Parser, Subcommand};
use rootnode_certs::{Authority, Role};
use rootnode_proto::HostId;

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Makes the CA and the certificates that the platform and its lab hosts know each other by.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The directory that holds the CA and receives new files.
    #[arg(long, global = true, default_value = "pki")]
    dir: PathBuf,
    /// How long the new certificate lasts, such as 90d [default: 10y for the CA, else 1y]
    #[arg(long, global = true, value_parser = humantime::parse_duration)]
    valid_for: Option<Duration>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make the CA. Its key never goes to a lab host.
    Ca,
    /// Issue the certificate that the platform server, or grpcurl, dials agents with.
    Controller,
    /// Issue the certificate that a gateway opens tunnels to labs with.
    Gateway,
    /// Issue a lab host's certificate.
    Host {
        /// The host's lab_host_id.
        id: HostId,
        /// An IP address to name too, so that grpcurl needs no -servername. Repeatable.
        #[arg(long)]
        address: Vec<IpAddr>,
    },
}

fn main() -> ExitCode {
    match run(rootnode_service::command_line()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { dir, valid_for, command }: Cli) -> anyhow::Result<()> {
    ensure!(valid_for.unwrap_or_default() <= 100 * YEAR, "--valid-for is at most 100 years");
    let expires = |default| SystemTime::now() + valid_for.unwrap_or(default);
    let issue = |role: Role, addresses: &[IpAddr]| {
        let ca = Authority::open(&dir).context("no CA here: make one with `rootnode-certs ca`")?;
        ca.issue(&role, addresses, expires(YEAR))?.save(&dir, &role.file_stem())?;
        anyhow::Ok(role.file_stem())
    };
    let stem = match command {
        Command::Ca => Authority::create(&dir, expires(10 * YEAR)).map(|_| "ca".into())?,
        Command::Controller => issue(Role::Controller, &[])?,
        Command::Gateway => issue(Role::Gateway, &[])?,
        Command::Host { id, address } => issue(Role::Host(id), &address)?,
    };
    println!("wrote {0}.crt and {0}.key", dir.join(stem).display());
    Ok(())
}
