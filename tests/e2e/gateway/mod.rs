//! The gateway, between real clients and real labs.

mod access;
mod activity;
mod browser;
mod roles;
mod traffic;

use std::io::{ErrorKind, Read};

/// Reads until the other end closes. Panics if it only stays silent.
#[track_caller]
fn read_to_close(mut stream: impl Read) -> String {
    let mut all = Vec::new();
    if let Err(error) = stream.read_to_end(&mut all) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&all).into_owned()
}

#[track_caller]
fn read_until(mut stream: impl Read, expected: &str) {
    let mut seen = Vec::new();
    while !seen.ends_with(expected.as_bytes()) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap_or_else(|e| panic!("{e}: {}", seen.escape_ascii()));
        seen.extend(byte);
    }
}
