//! The addresses of the proxy's world.

use std::net::Ipv4Addr;

pub const PUBLIC: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
pub const LAN: Ipv4Addr = Ipv4Addr::new(192, 168, 5, 10);
/// The lab host's own address, in a range that counts as public.
pub const OWN: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
pub const POOL: &str = "10.200.0.0/16";
