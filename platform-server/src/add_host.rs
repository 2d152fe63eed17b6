//! `platform-server add-host`: registers a lab host and writes its bundle, or does neither.

use std::{
    fs,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{self, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use rootnode_certs::{Bundle, Role, tls};
use rootnode_platform::dial::Endpoint;
use rootnode_proto::HostId;
use secrecy::SecretString;

use crate::{config::SeededHost, store::Store};

/// As long as a CA lasts by default, and no certificate is of use beyond its CA's end.
const MAX_VALIDITY: Duration = Duration::from_secs(10 * 366 * 24 * 60 * 60);

#[derive(clap::Args)]
pub struct Command {
    /// The host's lab_host_id: lower-case letters, digits and hyphens.
    id: HostId,
    /// Where the platform reaches its agent, such as https://lab1.example.org:7443.
    endpoint: Endpoint,
    /// The file to write, which must not exist [default: <ID>.bundle]
    #[arg(long)]
    out: Option<PathBuf>,
    /// Make a new bundle for a host that is already registered, and set its endpoint.
    #[arg(long)]
    reissue: bool,
    /// The most memory that its labs may reserve [default: what the host measures]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    memory_mb: Option<u32>,
    /// The most CPUs that its labs may reserve [default: what the host measures]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    cpus: Option<u16>,
    /// The most labs that it may hold [default: one for each of its subnets]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    max_labs: Option<u16>,
    /// How long its certificate lasts.
    #[arg(long, default_value = "1y", value_parser = validity)]
    valid_for: Duration,
    /// The directory with ca.crt, ca.key, controller.crt and controller.key.
    #[arg(long, env = "ROOTNODE_PKI_DIR", default_value = "pki")]
    pki_dir: PathBuf,
    /// The PostgreSQL database, as a postgres:// URL.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    database_url: SecretString,
}

fn validity(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero() && duration <= MAX_VALIDITY, "must be above zero and up to 10y");
    Ok(duration)
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let id = &self.id;
        let pki = path::absolute(&self.pki_dir)?;
        let expires = SystemTime::now() + self.valid_for;
        let bundle = Bundle::issue(&pki, id.clone(), listen(&self.endpoint), expires)?;
        let controller = tls::Files::in_dir(&pki, &Role::Controller);
        let usable = controller.verify_caller(&Role::Controller);
        usable.context("nothing to dial the host with: run `rootnode-certs controller`")?;

        let store = Store::new(&self.database_url)?;
        store.migrate().await?;
        let known = store.hosts().await?.iter().any(|host| host.id() == id.as_str());
        ensure!(
            !known || self.reissue,
            "{id} is already registered: choose another id, or pass --reissue for a new bundle"
        );
        let host = SeededHost {
            lab_host_id: id.clone(),
            display_name: None,
            endpoint: self.endpoint,
            tls_ca_path: controller.ca,
            tls_cert_path: controller.certificate,
            tls_key_path: controller.key,
            enabled: None,
            memory_mb: self.memory_mb,
            cpus: self.cpus,
            max_labs: self.max_labs,
        };

        let out = path::absolute(self.out.unwrap_or_else(|| format!("{id}.bundle").into()))?;
        bundle.save(&out)?;
        if let Err(error) = store.state_host(&host).await {
            fs::remove_file(&out).with_context(|| format!("removing {}", out.display()))?;
            return Err(anyhow::Error::from(error).context(format!("registering {id}")));
        }
        println!("Registered {id}, and wrote {}.", out.display());
        println!("It holds the host's key. Move it there, and give it to `labhost-agent install`.");
        Ok(())
    }
}

/// The endpoint's port on every address, since NAT may hide the host's own.
fn listen(endpoint: &Endpoint) -> SocketAddr {
    match endpoint.host().parse::<Ipv6Addr>() {
        Ok(_) => (Ipv6Addr::UNSPECIFIED, endpoint.port()).into(),
        Err(_) => (Ipv4Addr::UNSPECIFIED, endpoint.port()).into(),
    }
}
