//! Why a request was not carried out: a stable code for the platform, and words for the student.

use std::fmt;

/// The most that the control protocol takes for a host.
const MAX_HOST_LEN: usize = 253;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    NotAllowed,
    DnsNotAllowed,
    Denied,
    PortNotAllowed,
    IpLiteral,
    BadHost,
    PrivateAddress,
    HostAddress,
    LabAddress,
    NotTls,
    TlsNameMissing,
    TlsNameMismatch,
    BadRequest,
    TooManyConnections,
    TooManyLookups,
    LookupFailed,
    Unreachable,
    ParentRefused,
}

impl Reason {
    pub fn code(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::NotAllowed => ("NOT_ALLOWED", "it is not on the allowlist; ask your instructor"),
            Self::DnsNotAllowed => ("DNS_NOT_ALLOWED", "it is not on the allowlist"),
            Self::Denied => ("DENIED", "the allowlist denies it"),
            Self::PortNotAllowed => ("PORT_NOT_ALLOWED", "it is allowed, but not on this port"),
            Self::IpLiteral => ("IP_LITERAL", "this address and port are not listed; use a name"),
            Self::BadHost => ("BAD_HOST", "it is not a valid host name and port"),
            Self::PrivateAddress => ("PRIVATE_ADDRESS", "its address is not a public one"),
            Self::HostAddress => ("HOST_ADDRESS", "its address is the lab host's own"),
            Self::LabAddress => ("LAB_ADDRESS", "its address belongs to the labs"),
            Self::NotTls => ("NOT_TLS", "a tunnel must start with a TLS ClientHello"),
            Self::TlsNameMissing => ("TLS_NAME_MISSING", "the ClientHello names no server"),
            Self::TlsNameMismatch => ("TLS_NAME_MISMATCH", "the tunnel is for another host"),
            Self::BadRequest => ("BAD_REQUEST", "this is not a request that the proxy can forward"),
            Self::TooManyConnections => {
                ("TOO_MANY_CONNECTIONS", "this lab has too many connections open; close some")
            }
            Self::TooManyLookups => {
                ("TOO_MANY_LOOKUPS", "this lab asks for too many different names; slow down")
            }
            Self::LookupFailed => ("LOOKUP_FAILED", "it is allowed, but DNS gives no IPv4 address"),
            Self::Unreachable => ("UNREACHABLE", "it is allowed, but does not answer"),
            Self::ParentRefused => ("PARENT_REFUSED", "the network's own proxy turned it down"),
        }
    }
}

/// A reason, and the host that it is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    host: String,
    pub reason: Reason,
}

impl Refusal {
    /// `host` may be anything that a lab sent. What is kept is safe in a header, a log and a page.
    pub fn new(host: &str, reason: Reason) -> Self {
        let safe =
            |c: char| if c.is_ascii_alphanumeric() || "-_.:[]@".contains(c) { c } else { '?' };
        let host = if host.is_empty() { "-" } else { host };
        Self { host: host.chars().take(MAX_HOST_LEN).map(safe).collect(), reason }
    }

    /// For a request that ended before it named a host.
    pub fn nameless(reason: Reason) -> Self {
        Self::new("", reason)
    }

    /// Stands for all the hosts that exceed a lab's share of the report.
    pub fn of_the_rest(reason: Reason) -> Self {
        Self { host: "*".into(), reason }
    }

    pub fn host(&self) -> &str {
        &self.host
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (code, explanation) = self.reason.words();
        write!(f, "{}: {explanation} ({code})", self.host)
    }
}
