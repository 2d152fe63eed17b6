//! What a certificate says of itself, and when it is to be renewed.

use std::{
    net::IpAddr,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use rustls::pki_types::CertificateDer;
use x509_parser::{certificate::X509Certificate, extensions::GeneralName};

use crate::{authority::CLOCK_SKEW, tls::certificates};

/// A certificate counts in whole seconds, so a shorter one could be due as soon as it is made.
const MIN_LIFETIME: Duration = Duration::from_secs(5);

/// A parsed certificate. Nothing here says that it is to be believed.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub(crate) der: CertificateDer<'static>,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) public_key: Vec<u8>,
    pub expires: SystemTime,
    /// What it was issued for, without the backdating.
    pub lifetime: Duration,
}

impl Leaf {
    /// The first certificate of a PEM file, whoever issued it.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::parse(&certificates(path)?[0]).with_context(|| format!("parsing {}", path.display()))
    }

    pub fn parse(der: &[u8]) -> anyhow::Result<Self> {
        let parsed = x509(der)?;
        let validity = parsed.validity();
        let [begins, expires] = [validity.not_before, validity.not_after]
            .map(|time| SystemTime::from(time.to_datetime()));
        let names = parsed.subject_alternative_name()?;
        let names = names.iter().flat_map(|names| &names.value.general_names);
        let addresses = names.filter_map(|name| match *name {
            GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
                .ok(),
            _ => None,
        });
        let span = expires.duration_since(begins).unwrap_or_default();
        Ok(Self {
            der: der.to_vec().into(),
            addresses: addresses.collect(),
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
            expires,
            lifetime: span.saturating_sub(CLOCK_SKEW).max(MIN_LIFETIME),
        })
    }

    pub fn left(&self) -> Duration {
        self.expires.duration_since(SystemTime::now()).unwrap_or_default()
    }

    /// Renewal is due after a third of the lifetime, so a machine can be off for the other two.
    pub fn until_due(&self) -> Duration {
        self.left().saturating_sub(self.lifetime / 3 * 2)
    }

    /// Renewal has had a third of the lifetime, and has not happened.
    pub fn is_overdue(&self) -> bool {
        self.left() < self.lifetime / 3
    }

    /// How often to look, for a renewal to take a small part of the lifetime.
    pub fn look_every(&self) -> Duration {
        (self.lifetime / 30).min(Duration::from_secs(1))
    }

    pub(crate) fn is_signed_by(&self, ca: &[u8]) -> bool {
        let both = x509(&self.der).ok().zip(x509(ca).ok());
        both.is_some_and(|(own, ca)| own.verify_signature(Some(ca.public_key())).is_ok())
    }
}

fn x509(der: &[u8]) -> anyhow::Result<X509Certificate<'_>> {
    Ok(x509_parser::parse_x509_certificate(der).ok().context("it is not an X.509 certificate")?.1)
}
