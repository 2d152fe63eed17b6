//! Reads a TLS ClientHello for its server name, keeping every byte to pass on unchanged.

use std::io;

use rootnode_proto::allow::Name;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::policy::Reason;

/// A hello with a post-quantum key share takes about 2 KiB.
const USUAL_BYTES: usize = 2048;
/// Room for a large session ticket too, and little for a lab to tie up.
const MAX_BYTES: usize = 32 * 1024;

pub struct Hello {
    pub server_name: Option<Name>,
    /// All that was read, which may go past the end of the hello.
    pub bytes: Vec<u8>,
}

/// Reads on from `early`, the bytes that have already arrived. The outer error is the
/// connection's, and the inner one is about what it carried.
pub async fn read(
    stream: &mut (impl AsyncRead + Unpin),
    early: &[u8],
) -> io::Result<Result<Hello, Reason>> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    bytes.extend_from_slice(early);
    let mut acceptor = Box::<Acceptor>::default();
    let mut parsed = 0;
    loop {
        while parsed < bytes.len() {
            let Ok(taken @ 1..) = acceptor.read_tls(&mut &bytes[parsed..]) else {
                return Ok(Err(Reason::NotTls));
            };
            parsed += taken;
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => {
                    let name = accepted.client_hello().server_name().map(str::parse).transpose();
                    let hello = name.map(|server_name| Hello { server_name, bytes });
                    return Ok(hello.map_err(|_| Reason::BadHost));
                }
                Err(_) => return Ok(Err(Reason::NotTls)),
            }
        }
        if bytes.len() >= MAX_BYTES {
            return Ok(Err(Reason::NotTls));
        }
        if stream.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::FutureExt;
    use proptest::prelude::*;
    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    fn hello(record_size: usize) -> Vec<u8> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        config.max_fragment_size = Some(record_size);
        let name = "A.example".try_into().unwrap();
        let mut client = ClientConnection::new(Arc::new(config), name).unwrap();
        let mut bytes = Vec::new();
        while client.wants_write() {
            client.write_tls(&mut bytes).unwrap();
        }
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn a_hello_is_read_however_records_and_segments_split_it(
            record_size in prop_oneof![32..64_usize, 64..2000_usize],
            cuts: [prop::sample::Index; 2],
        ) {
            let sent = hello(record_size);
            let (early, rest) = sent.split_at(cuts[0].index(sent.len()));
            let (second, third) = rest.split_at(cuts[1].index(rest.len()));
            let outcome = read(&mut second.chain(third), early).now_or_never().unwrap();
            let got = outcome.unwrap().unwrap();
            prop_assert_eq!(got.server_name.unwrap().to_string(), "a.example");
            prop_assert_eq!(got.bytes, sent);
        }

        #[test]
        fn noise_behind_a_record_header_is_never_a_hello(noise: Vec<u8>) {
            let header = [22, 3, 1, 0, noise.len() as u8];
            let outcome = read(&mut &noise[..], &header).now_or_never().unwrap();
            prop_assert!(!matches!(outcome, Ok(Ok(_))));
        }
    }
}
