//! The host's side of labs' networks: forwarding, the subnet pool, and the proxy.

use std::{fs, net::Ipv4Addr, path::Path};

use ipnet::Ipv4Net;
use rootnode_doctor::Check;
use rootnode_proto::LabId;
use tonic::{Code, transport::Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{
    kernel,
    look::{AS_ROOT, with_deadline},
};
use crate::subnet::{Pool, overlap};

pub fn forwarding() -> Option<Check> {
    const ID: &str = "forwarding";
    Some(if kernel::sysctl("net.ipv4.ip_forward")? == 0 {
        Check::pass(ID, "off")
    } else {
        let fix = format!(
            "# Containers that are not labs lose their way out. Docker turns it on again when it\n\
             # starts, unless it has the settings of deploy/lab-host/daemon.json.\n{}",
            kernel::set_sysctls("net.ipv4.ip_forward=0")
        );
        Check::warn(ID, "on: only the firewall table keeps labs off other networks", fix)
    })
}

/// Each route of /proc/net/route that leads neither to a lab nor everywhere.
fn routes(table: &str) -> Vec<(Ipv4Net, &str)> {
    let address = |hex| Some(Ipv4Addr::from(u32::from_str_radix(hex, 16).ok()?.to_ne_bytes()));
    let route = |line| {
        let fields: Vec<_> = str::split_whitespace(line).collect();
        let network = Ipv4Net::with_netmask(address(fields.get(1)?)?, address(fields.get(7)?)?);
        Some((network.ok()?, fields[0]))
    };
    // A VPN splits its default route into two halves.
    let particular = |(network, interface): &(Ipv4Net, &str)| {
        network.prefix_len() > 1 && !interface.starts_with(LabId::BRIDGE_PREFIX)
    };
    table.lines().filter_map(route).filter(particular).collect()
}

pub fn subnets(pool: Pool, planned: u32) -> Option<Check> {
    const ID: &str = "subnets";
    let table = fs::read_to_string("/proc/net/route").ok()?;
    let routes = routes(&table);
    let clash = |pool: Pool| match routes.iter().find(|(network, _)| overlap(*network, pool.0)) {
        Some((network, interface)) => Some(format!("the pool overlaps {network} on {interface}")),
        None => pool.check_unused().err().map(|error| error.to_string()),
    };
    let (fatal, detail) = match clash(pool) {
        Some(detail) => (true, detail),
        None if pool.size() < planned => {
            (false, format!("the pool has {} subnets, for {planned} labs", pool.size()))
        }
        None => return Some(Check::pass(ID, "the pool is large enough and overlaps no route")),
    };
    let ten = (0..=u8::MAX).rev().map(|octet| format!("10.{octet}.0.0/16"));
    let private = ten.chain((16..32).rev().map(|octet| format!("172.{octet}.0.0/16")));
    let free = private.filter_map(|range| range.parse().ok()).find(|pool| clash(*pool).is_none());
    let range = free.map_or(r#""${UNUSED_RANGE:?}""#.into(), |pool| pool.0.to_string());
    let fix = format!(
        "# Set it for the agent service too, and restart that once this host has no labs.\n\
         export ROOTNODE_SUBNET_POOL={range}"
    );
    Some(Check::flaw(fatal, ID, detail, fix))
}

pub async fn proxy(socket: &Path) -> Check {
    const ID: &str = "proxy";
    // Both of the proxy's own calls change something. Its refusal of another shows that it answers.
    let ask = async {
        let endpoint = Endpoint::from_shared(format!("unix:{}", socket.display()))?;
        let mut proxy = HealthClient::new(endpoint.connect().await?);
        match proxy.check(HealthCheckRequest::default()).await {
            Err(status) if status.code() != Code::Unimplemented => Err(status.into()),
            _ => anyhow::Ok(()),
        }
    };
    match with_deadline(ask).await.map_err(|error| error.root_cause().to_string()) {
        Ok(()) => Check::pass(ID, "egress-proxy answers on its control socket"),
        Err(cause) if cause.contains("Permission denied") => {
            Check::fail(ID, "this user may not open the control socket", AS_ROOT)
        }
        Err(cause) => {
            let detail = format!("egress-proxy does not answer on its control socket: {cause}");
            Check::fail(ID, detail, "systemctl restart egress-proxy")
        }
    }
}
