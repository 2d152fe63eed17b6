//! When a certificate of any issuer ends, such as the one that browsers see.

use std::{path::Path, time::SystemTime};

use anyhow::Context;
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// Of the first certificate in a PEM file.
pub fn expiry_of(path: &Path) -> anyhow::Result<SystemTime> {
    let reading = || format!("reading the certificate {}", path.display());
    let certificate = CertificateDer::from_pem_file(path).with_context(reading)?;
    let (_, parsed) = x509_parser::parse_x509_certificate(&certificate).with_context(reading)?;
    Ok(parsed.validity().not_after.to_datetime().into())
}
