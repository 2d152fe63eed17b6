//! Where a request wants to go. What is decided, looked up and sent on is this one parsed value,
//! never the lab's own spelling of it.

use std::{fmt, net::Ipv4Addr};

use rootnode_proto::allow::{Name, split_port};

use super::{Reason, Refusal};

pub const HTTP_PORT: u16 = 80;
pub const TLS_PORT: u16 = 443;
/// The ports of an entry that names none.
pub const WEB_PORTS: [u16; 2] = [HTTP_PORT, TLS_PORT];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Name(Name),
    Address(Ipv4Addr),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// Parses `host:port`, or `host` alone where there is a default port.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Result<Self, Refusal> {
        let refused = |reason| {
            // What comes before an `@` may be a password.
            let shown = authority.rfind('@').map_or(authority, |at| &authority[at..]);
            Refusal::new(shown, reason)
        };
        let bracketed = authority.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        if bracketed.is_some_and(|(inside, _)| inside.parse::<std::net::Ipv6Addr>().is_ok()) {
            return Err(refused(Reason::IpLiteral));
        }
        let (host, port) = split_port(authority).map_err(|_| refused(Reason::BadHost))?;
        let host = match host.parse() {
            Ok(address) => Host::Address(address),
            Err(_) => Host::Name(host.parse().map_err(|_| refused(Reason::BadHost))?),
        };
        Ok(Self { host, port: port.or(default_port).ok_or_else(|| refused(Reason::BadHost))? })
    }

    /// Names the target as an allowlist entry for it would.
    pub fn refused(&self, reason: Reason) -> Refusal {
        match &self.host {
            Host::Name(name) if WEB_PORTS.contains(&self.port) => {
                Refusal::new(name.as_str(), reason)
            }
            _ => Refusal::new(&self.to_string(), reason),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_password_in_a_refused_authority_is_not_kept() {
        let refusal = Target::parse("ann:secret@a.example:80", None).unwrap_err();
        assert_eq!((refusal.host(), refusal.reason), ("@a.example:80", Reason::BadHost));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_authority_is_canonical_or_refused_in_printable_words(
            text in r"[aB01.:@\[\]]{0,10}|.{0,300}",
        ) {
            match Target::parse(&text, Some(HTTP_PORT)) {
                Ok(target) => prop_assert_eq!(Target::parse(&target.to_string(), None), Ok(target)),
                Err(refusal) => {
                    prop_assert!((1..=253).contains(&refusal.host().len()));
                    prop_assert!(refusal.host().bytes().all(|b| b.is_ascii_graphic() && b != b'*'));
                }
            }
        }
    }
}
