//! Which addresses are on the public internet.

use std::{collections::HashSet, net::Ipv4Addr};

use ipnet::Ipv4Net;

use super::Reason;

const fn net(a: u8, b: u8, c: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), prefix)
}

/// The documentation ranges are left out. They lead nowhere, so in tests they play the internet.
const NOT_PUBLIC: [Ipv4Net; 12] = [
    net(0, 0, 0, 8),      // this host
    net(10, 0, 0, 8),     // private
    net(100, 64, 0, 10),  // carrier NAT
    net(127, 0, 0, 8),    // loopback
    net(169, 254, 0, 16), // link-local, where clouds serve credentials
    net(172, 16, 0, 12),  // private
    net(192, 0, 0, 24),   // protocol assignments
    net(192, 88, 99, 24), // 6to4 relays
    net(192, 168, 0, 16), // private
    net(198, 18, 0, 15),  // benchmarking
    net(224, 0, 0, 4),    // multicast
    net(240, 0, 0, 4),    // reserved, and broadcast
];

/// The addresses that are special on this host alone.
pub struct Surroundings {
    pub pool: Ipv4Net,
    pub own: HashSet<Ipv4Addr>,
}

impl Surroundings {
    /// What keeps a lab from `address`, if anything does.
    pub(super) fn objection(&self, address: Ipv4Addr) -> Option<Reason> {
        if self.pool.contains(&address) {
            Some(Reason::LabAddress)
        } else if self.own.contains(&address) {
            Some(Reason::HostAddress)
        } else {
            NOT_PUBLIC.iter().any(|net| net.contains(&address)).then_some(Reason::PrivateAddress)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_public(address: Ipv4Addr) -> bool {
        Surroundings { pool: net(10, 200, 0, 16), own: HashSet::new() }.objection(address).is_none()
    }

    #[test]
    fn each_range_is_refused_to_its_edges_and_no_further() {
        let refused = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 \
                       127.0.0.1 127.255.255.255 169.254.0.0 169.254.169.254 172.16.0.0 \
                       172.31.255.255 192.0.0.192 192.88.99.1 192.168.0.0 192.168.255.255 \
                       198.18.0.0 198.19.255.255 224.0.0.1 239.255.255.255 255.255.255.255";
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.0 \
                      169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.169.0.0 \
                      198.17.255.255 198.20.0.0 223.255.255.255 192.0.2.1 198.51.100.1 203.0.113.1";
        for (addresses, expected) in [(refused, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_that_the_standard_library_calls_local_is_public(bits: u32) {
            let a = Ipv4Addr::from(bits);
            let local = a.is_private() || a.is_loopback() || a.is_link_local() || a.is_multicast();
            prop_assert!(!(local && is_public(a)));
        }
    }
}
