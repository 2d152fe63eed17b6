//! The command line.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    time::Duration,
};

const DNS_PORT: u16 = 53;
/// No wait is worth more, and a deadline this far ahead cannot overflow the clock.
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// The only way out of a lab: an allowlisting proxy and resolver.
#[derive(clap::Parser)]
#[command(version)]
pub struct Options {
    /// The hosts that every lab may reach. Reloaded when it changes
    #[arg(long, env = "ROOTNODE_ALLOWLIST", value_name = "FILE")]
    pub allowlist: PathBuf,

    /// The Unix socket to create for labhost-agent
    #[arg(long, env = "ROOTNODE_CONTROL_SOCKET", value_name = "PATH")]
    pub control_socket: PathBuf,

    /// The IPv4 address to listen on. Every lab has a gateway address of its own
    #[arg(long, env = "ROOTNODE_PROXY_LISTEN", value_name = "ADDR", default_value = "0.0.0.0")]
    pub listen: Ipv4Addr,

    /// Upstream DNS servers, separated by commas [default: those in /etc/resolv.conf]
    #[arg(long, env = "ROOTNODE_DNS", value_name = "ADDR[:PORT]")]
    #[arg(value_delimiter = ',', value_parser = dns_server)]
    pub dns: Vec<SocketAddr>,

    /// A proxy to go out through: http://[USER:PASSWORD@]HOST:PORT
    // Parsed later, because clap repeats a value that it refuses.
    #[arg(long, env = "ROOTNODE_PARENT_PROXY", value_name = "URL", hide_env_values = true)]
    pub parent_proxy: Option<String>,

    #[command(flatten)]
    pub limits: Limits,
}

#[derive(clap::Args)]
pub struct Limits {
    /// The connections that one lab may hold at once
    #[arg(long, env = "ROOTNODE_MAX_CONNECTIONS", value_name = "N", default_value = "256")]
    pub max_connections: NonZeroUsize,

    /// How long a lab has to send a request's headers, a TLS ClientHello or a DNS query
    #[arg(long, env = "ROOTNODE_HEADER_TIMEOUT", value_name = "TIME")]
    #[arg(default_value = "10s", value_parser = timeout)]
    pub header_timeout: Duration,

    /// How long a host or the parent proxy has to accept a connection
    #[arg(long, env = "ROOTNODE_CONNECT_TIMEOUT", value_name = "TIME")]
    #[arg(default_value = "15s", value_parser = timeout)]
    pub connect_timeout: Duration,

    /// How long a connection may carry nothing in either direction
    #[arg(long, env = "ROOTNODE_IDLE_TIMEOUT", value_name = "TIME")]
    #[arg(default_value = "5m", value_parser = timeout)]
    pub idle_timeout: Duration,
}

fn dns_server(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse()
        .or_else(|_| text.parse().map(|address| SocketAddr::new(address, DNS_PORT)))
        .map_err(|_| "write an address, such as 192.0.2.53 or 192.0.2.53:5353")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero() && *time <= MAX_TIMEOUT)
        .ok_or("write a time above zero and up to 24h, such as 30s or 5m")
}
