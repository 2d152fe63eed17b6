//! One allowlist entry, as `allowlist.conf` and a template's `allow` both spell it, and the host
//! names that entries are compared with.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddrV4},
    str::FromStr,
};

/// The longest name and label that DNS can carry.
const MAX_NAME_LEN: usize = 253;
const MAX_LABEL_LEN: usize = 63;

/// A host name in its only spelling: lower-case ASCII without a trailing dot. No resolver reads
/// one as an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(String);

/// What is wrong with an entry, with the right spelling where there is one.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("write a host without a scheme or path, as `{0}`")]
    Url(String),
    #[error("`*` is not supported; a leading dot covers subdomains, as in `{0}`")]
    Wildcard(String),
    #[error("an address needs its port, as in `{0}:443`")]
    AddressWithoutPort(Ipv4Addr),
    #[error("address ranges are not supported; list each address, as in `192.168.5.10:5000`")]
    Range,
    #[error("IPv6 addresses are not supported; use a name or an IPv4 address with its port")]
    Ipv6,
    #[error("a port is a number from 1 to 65535")]
    Port,
    #[error("write an international name in its `xn--` form")]
    NotAscii,
    #[error("a name cannot end in a number; an address is written like `192.168.5.10:5000`")]
    Numeric,
    #[error("a name is up to 253 characters, in labels of 1 to 63 letters, digits, `-` or `_`")]
    Name,
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name itself, then each domain above it.
    pub fn domains(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |name| Some(name.split_once('.')?.1))
    }
}

impl FromStr for Name {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        if !text.is_ascii() {
            return Err(RuleError::NotAscii);
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if name.len() > MAX_NAME_LEN || !name.split('.').all(is_label) {
            return Err(RuleError::Name);
        }
        if name.rsplit('.').next().is_some_and(is_number) {
            return Err(RuleError::Numeric);
        }
        Ok(Self(name))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn is_label(label: &str) -> bool {
    (1..=MAX_LABEL_LEN).contains(&label.len())
        && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
}

/// C libraries read `127.1`, `2130706433` and `0x7f000001` as addresses.
fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(hex) => hex.bytes().all(|b| b.is_ascii_hexdigit()),
        None => label.bytes().all(|b| b.is_ascii_digit()),
    }
}

/// Splits `host` or `host:port`.
pub fn split_port(text: &str) -> Result<(&str, Option<u16>), RuleError> {
    let Some((host, digits)) = text.split_once(':') else { return Ok((text, None)) };
    match digits.parse() {
        Ok(port @ 1..) if !digits.starts_with('+') => Ok((host, Some(port))),
        _ => Err(RuleError::Port),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// `example.org`, or `.example.org` for it and every name below. Without a port, 80 and 443.
    Name { name: Name, subdomains: bool, port: Option<u16> },
    /// `192.168.5.10:5000`: that address and port, even a private one.
    Address(SocketAddrV4),
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        if let Some(mistake) = common_mistake(text) {
            return Err(mistake);
        }
        let (host, port) = split_port(text)?;
        if let Ok(address) = host.parse() {
            let port = port.ok_or(RuleError::AddressWithoutPort(address))?;
            return Ok(Self::Address(SocketAddrV4::new(address, port)));
        }
        let domain = host.strip_prefix('.');
        Ok(Self::Name { name: domain.unwrap_or(host).parse()?, subdomains: domain.is_some(), port })
    }
}

/// Spellings that other allowlists accept.
fn common_mistake(text: &str) -> Option<RuleError> {
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let host = after_scheme.split('/').next().unwrap_or_default();
    if host.starts_with('[') || host.matches(':').count() > 1 {
        Some(RuleError::Ipv6)
    } else if let Some((_, after)) = host.rsplit_once('*') {
        let domain = after.find('.').map_or(".example.org", |dot| &after[dot..]);
        Some(RuleError::Wildcard(domain.to_owned()))
    } else if host == text {
        None
    } else if after_scheme == text && host.parse::<IpAddr>().is_ok() {
        Some(RuleError::Range)
    } else {
        Some(RuleError::Url(host.to_owned()))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name { name, subdomains, port } => {
                write!(f, "{}{name}", if *subdomains { "." } else { "" })?;
                port.map_or(Ok(()), |port| write!(f, ":{port}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn an_entry_has_one_spelling() {
        for (text, canonical) in [
            ("GHCR.io.", "ghcr.io"),
            (".Quay.IO", ".quay.io"),
            ("mirror_1:05000", "mirror_1:5000"),
            ("192.168.5.10:5000", "192.168.5.10:5000"),
        ] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn a_bad_entry_is_refused_with_the_right_spelling() {
        for (text, advice) in [
            ("*.quay.io", "`.quay.io`"),
            ("https://ghcr.io/v2/", "`ghcr.io`"),
            ("ghcr.io/owner", "`ghcr.io`"),
            ("192.168.5.10", "`192.168.5.10:443`"),
            ("10.0.0.0/8", "ranges"),
            ("[2001:db8::1]:443", "IPv6"),
            ("bücher.example", "xn--"),
            ("ghcr.io:0", "1 to 65535"),
            ("ghcr.io:+443", "1 to 65535"),
            ("127.1:80", "end in a number"),
            ("0x7f000001", "end in a number"),
            (".10.0.0.1:80", "end in a number"),
            ("", "labels"),
            (".", "labels"),
            ("..quay.io", "labels"),
            ("quay.io..", "labels"),
            ("user@quay.io", "labels"),
        ] {
            let error = text.parse::<Rule>().unwrap_err().to_string();
            assert!(error.contains(advice), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn whatever_parses_prints_as_the_same_rule(text in "[aZ01x.:*/é_-]{0,9}|\\PC{0,20}") {
            if let Ok(rule) = text.parse::<Rule>() {
                prop_assert_eq!(rule.to_string().parse(), Ok(rule));
            }
        }
    }
}
