//! Ids that are safe in every place they are written: object names, paths, rules, certificates.

use std::{fmt, str::FromStr};

use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidId(&'static str);

impl From<InvalidId> for tonic::Status {
    fn from(error: InvalidId) -> Self {
        Self::invalid_argument(error.0)
    }
}

macro_rules! checked_id {
    ($(#[$doc:meta])* $name:ident, $valid:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                if $valid(&text) { Ok(Self(text)) } else { Err(InvalidId($rule)) }
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

/// Linux allows 15 characters in an interface name, and `rnl-` takes four.
const LAB_ID_LEN: usize = 11;
const LAB_ID_ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";

checked_id!(
    /// One container with its network and firewall chain. Never reused.
    LabId,
    |id: &str| id.len() == LAB_ID_LEN && id.bytes().all(|b| LAB_ID_ALPHABET.contains(&b)),
    "a lab id is 11 characters of a-z and 0-9"
);

checked_id!(
    /// A lab host. It is a DNS label because it is part of the name in the host's certificate.
    HostId,
    is_dns_label,
    "a host id is 1 to 63 characters of a-z, 0-9 and inner hyphens"
);

checked_id!(
    /// One call of the HTTP API, as logs and the audit trail name it.
    RequestId,
    |id: &str| (1..=128).contains(&id.len())
        && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"._:=-".contains(&b)),
    "a request id is 1 to 128 letters, digits and ._:=-"
);

pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

impl LabId {
    pub const BRIDGE_PREFIX: &str = "rnl-";

    pub fn random() -> Self {
        let mut rng = rand::rng();
        let letters = (0..LAB_ID_LEN).filter_map(|_| LAB_ID_ALPHABET.choose(&mut rng));
        Self(letters.map(|&b| char::from(b)).collect())
    }

    pub fn container_name(&self) -> String {
        format!("rootnode-lab-{self}")
    }

    pub fn network_name(&self) -> String {
        format!("rootnode-lab-net-{self}")
    }

    pub fn chain_name(&self) -> String {
        format!("ROOTNODE-ENV-{self}")
    }

    pub fn bridge_name(&self) -> String {
        format!("{}{self}", Self::BRIDGE_PREFIX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_lab_id_is_valid_and_fits_an_interface_name() {
        let id = LabId::random();
        assert_eq!(id.as_str().parse::<LabId>().unwrap(), id);
        assert_eq!(id.bridge_name().len(), 15);
    }

    #[test]
    fn ids_that_could_leave_a_path_or_a_rule_are_refused() {
        for bad in ["", "../../../ab", "abcdefghij*", "ABCDEFGHIJK", "abcdefghijkl"] {
            assert!(bad.parse::<LabId>().is_err(), "{bad}");
        }
        for bad in ["", "-a", "a-", "a.b", "*", "Host", &"a".repeat(64)] {
            assert!(bad.parse::<HostId>().is_err(), "{bad}");
        }
    }
}
