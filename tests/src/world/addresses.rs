//! The addresses and names that every machine of a world knows.

/// The outside's two addresses.
pub const LAN: &str = "192.168.77.1";
pub const INTERNET: &str = "203.0.113.10";
pub const PLATFORM: &str = "192.168.77.10";
pub const GATEWAY_URL: &str = "http://lab.localhost:7081";
pub const GATEWAY_PORT: u16 = 7081;
/// In the environment of every one of our processes.
pub const SENTINEL: &str = "sentinel-3f9c1a7e";

pub fn host_address(number: u8) -> String {
    format!("192.168.77.{}", 20 + number)
}
