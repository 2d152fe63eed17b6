//! How API keys, routing tokens and login codes are made, and the digest that is kept and compared in their place.

use aws_lc_rs::digest::{Digest, SHA256};
use rand::distr::{Alphanumeric, SampleString};

/// 256 bits.
pub const RANDOM_LEN: usize = 43;

/// `rand::rng` is ChaCha12, seeded by the operating system.
pub fn random() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), RANDOM_LEN)
}

pub fn digest(secret: &[u8]) -> Digest {
    aws_lc_rs::digest::digest(&SHA256, secret)
}
