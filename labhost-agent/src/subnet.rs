//! Labs' subnets and the pool they come from.

use std::{collections::HashSet, fmt, net::Ipv4Addr, str::FromStr};

use anyhow::{Context, bail};
use ipnet::Ipv4Net;
use rootnode_proto::LabId;
use serde::{Deserialize, Serialize};

const PREFIX: u8 = 29;
const SIZE: u32 = 1 << (32 - PREFIX);

/// k3s's pod and service ranges. A lab whose own address is in them cannot route.
pub const K3S_RANGES: [Ipv4Net; 2] = [
    Ipv4Net::new_assert(Ipv4Addr::new(10, 42, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(10, 43, 0, 0), 16),
];

/// One lab's network. The host has the first address and the lab the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subnet(Ipv4Net);

impl Subnet {
    pub fn gateway(self) -> Ipv4Addr {
        (self.0.network().to_bits() + 1).into()
    }

    pub fn gateway_with_prefix(self) -> Ipv4Net {
        Ipv4Net::new_assert(self.gateway(), self.0.prefix_len())
    }

    pub fn address(self) -> Ipv4Addr {
        (self.0.network().to_bits() + 2).into()
    }
}

impl FromStr for Subnet {
    type Err = ipnet::AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Pool(pub Ipv4Net);

impl FromStr for Pool {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range: Ipv4Net = text.parse().map_err(|_| "must be a range such as 10.213.0.0/16")?;
        if !(8..=PREFIX).contains(&range.prefix_len()) {
            return Err(format!("must be from a /8 to a /{PREFIX}"));
        }
        match K3S_RANGES.iter().find(|k3s| overlap(**k3s, range)) {
            Some(k3s) => Err(format!("overlaps {k3s}, which k3s uses inside every lab")),
            None => Ok(Self(range.trunc())),
        }
    }
}

impl Pool {
    pub fn size(self) -> u32 {
        1 << (PREFIX - self.0.prefix_len())
    }

    /// The first free subnet after `last`. Going round the pool leaves a released subnet unused
    /// for as long as possible, so the kernel has forgotten its connections by then.
    pub fn next_free(self, last: Option<Subnet>, used: &HashSet<Subnet>) -> Option<Subnet> {
        let base = self.0.network().to_bits();
        let start = last.map_or(0, |last| last.0.network().to_bits().wrapping_sub(base) / SIZE + 1);
        (0..self.size())
            .map(|step| base + (start + step) % self.size() * SIZE)
            .map(|network| Subnet(Ipv4Net::new_assert(network.into(), PREFIX)))
            .find(|subnet| !used.contains(subnet))
    }

    /// The firewall drops the pool's addresses on every other interface, so a pool that overlaps
    /// one of this host's networks would cut the host off from it.
    pub fn check_unused(self) -> anyhow::Result<()> {
        for interface in nix::ifaddrs::getifaddrs().context("listing network interfaces")? {
            let ip = |address: Option<nix::sys::socket::SockaddrStorage>| {
                Some(address?.as_sockaddr_in()?.ip())
            };
            let name = interface.interface_name;
            if let (Some(address), Some(mask)) = (ip(interface.address), ip(interface.netmask))
                && let Ok(network) = Ipv4Net::with_netmask(address, mask)
                && overlap(network, self.0)
                && !name.starts_with(LabId::BRIDGE_PREFIX)
            {
                bail!("the subnet pool {} overlaps {network} on {name}", self.0);
            }
        }
        Ok(())
    }
}

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_pool_may_not_overlap_k3s() {
        assert!("10.0.0.0/8".parse::<Pool>().unwrap_err().contains("k3s"));
        assert!("10.43.7.0/24".parse::<Pool>().unwrap_err().contains("k3s"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_subnet_is_handed_out_once_wherever_the_last_one_was(prefix in 24..=29u8, last: u32) {
            let pool: Pool = format!("10.213.0.0/{prefix}").parse().unwrap();
            let mut last = Some(Subnet(Ipv4Net::new_assert(last.into(), PREFIX).trunc()));
            let mut used = HashSet::new();
            while let Some(subnet) = pool.next_free(last, &used) {
                prop_assert!(pool.0.contains(&subnet.0) && used.insert(subnet));
                last = Some(subnet);
            }
            prop_assert_eq!(used.len(), pool.size() as usize);
        }
    }
}
