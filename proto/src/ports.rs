//! The ports of a lab's gateway address.
//!
//! The firewall redirects each port that a lab dials to one that `egress-proxy` listens on. So the
//! proxy needs no privilege, and a Squid or resolver that the host runs for itself neither
//! clashes with it nor becomes a way out.

/// One service on the gateway address.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    /// What a lab connects to.
    pub dialled: u16,
    /// What the proxy listens on.
    pub listening: u16,
}

/// HTTP and CONNECT, for programs that honour the proxy variables.
pub const PROXY: Port = Port { dialled: 3128, listening: 13128 };
/// Plain HTTP, served by its `Host` header.
pub const HTTP: Port = Port { dialled: 80, listening: 13080 };
/// TLS, served by its server name.
pub const TLS: Port = Port { dialled: 443, listening: 13443 };
/// The resolver, over UDP and TCP.
pub const DNS: Port = Port { dialled: 53, listening: 13053 };

pub const TCP: [Port; 4] = [PROXY, HTTP, TLS, DNS];
pub const UDP: [Port; 1] = [DNS];
