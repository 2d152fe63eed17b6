//! The private PKI between the platform and its lab hosts.
//!
//! A certificate's role is the DNS name it carries, so that rustls's own name check decides who a
//! peer is. A host's certificate is good for serving only, and the others for dialling only.

mod authority;
mod bundle;
mod leaf;
mod renewal;
mod role;
mod serving;
pub mod tls;

pub use authority::{Authority, Identity};
pub use bundle::Bundle;
pub use leaf::Leaf;
pub use renewal::{Renewal, RenewalRequest};
pub use role::Role;
pub use serving::Serving;
