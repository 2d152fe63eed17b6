//! The gateway's public address, and the names that follow from it: links on the address itself,
//! and each environment one label below.

use std::{str::FromStr, sync::Arc};

use http::Uri;
use rootnode_platform::dial::is_origin;
use uuid::Uuid;

#[derive(Clone, Debug)]
pub struct GatewayUrl {
    scheme: &'static str,
    /// In lower case and without a default port, as a browser writes it.
    authority: Arc<str>,
}

/// What a `Host` header names.
#[derive(Debug, PartialEq, Eq)]
pub enum Site {
    Links,
    Lab(Uuid),
}

impl FromStr for GatewayUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "must be a DNS name with no path, such as https://labs.example.org";
        let uri: Uri = text.to_ascii_lowercase().parse().map_err(|_| SHAPE)?;
        let host = uri.host().unwrap_or_default();
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        let is_name = host.split('.').all(|label| !label.is_empty() && label.bytes().all(plain))
            && host.parse::<std::net::Ipv4Addr>().is_err();
        if !is_name || !is_origin(&uri) {
            return Err(SHAPE);
        }
        let (scheme, default_port) = match uri.scheme_str() {
            Some("https") => ("https", ":443"),
            Some("http") if host.rsplit('.').next() == Some("localhost") => ("http", ":80"),
            _ => {
                return Err(
                    "must be https://, since browsers keep the cookie over plain http only for *.localhost",
                );
            }
        };
        let written = uri.authority().ok_or(SHAPE)?.as_str();
        Ok(Self { scheme, authority: written.trim_end_matches(default_port).into() })
    }
}

impl GatewayUrl {
    /// What comes before the token in a link's path.
    pub const LINK_PATH: &str = "/open/";

    pub fn scheme(&self) -> &'static str {
        self.scheme
    }

    pub fn link(&self, token: &str) -> String {
        format!("{}://{}{}{token}", self.scheme, self.authority, Self::LINK_PATH)
    }

    pub fn lab_origin(&self, environment: Uuid) -> String {
        format!("{}://{environment}.{}", self.scheme, self.authority)
    }

    pub fn site(&self, host: &str) -> Option<Site> {
        let default_port = if self.scheme == "https" { ":443" } else { ":80" };
        let host = host.strip_suffix(default_port).unwrap_or(host);
        if host.eq_ignore_ascii_case(&self.authority) {
            return Some(Site::Links);
        }
        let (label, rest) = host.split_once('.')?;
        // One spelling of the id, so that an environment has one origin.
        let id: uuid::fmt::Hyphenated = label.parse().ok()?;
        rest.eq_ignore_ascii_case(&self.authority).then_some(Site::Lab(id.into_uuid()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const ID: &str = "0a1b2c3d-0000-4000-8000-00000000000f";

    #[test]
    fn only_an_address_that_can_carry_the_cookie_and_a_wildcard_is_accepted() {
        let url: GatewayUrl = "https://Labs.Example.org:443/".parse().unwrap();
        assert_eq!(url.link("t"), "https://labs.example.org/open/t");
        assert!("http://lab.localhost:7081".parse::<GatewayUrl>().is_ok());
        for bad in [
            "labs.example.org",
            "http://labs.example.org",
            "https://203.0.113.1",
            "https://*.example.org",
            "https://me@example.org",
            "https://example.org:http",
            "https://example.org/labs",
        ] {
            assert!(bad.parse::<GatewayUrl>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_damaged_host_names_a_lab_only_if_it_is_that_labs_own_name(
            at in 0..54usize, cut in 0..3usize, insert in "[-.:@aF0 ]{0,2}",
        ) {
            let url: GatewayUrl = "https://labs.example.org".parse().unwrap();
            let good = format!("{ID}.labs.example.org");
            prop_assert_eq!(url.site(&good), Some(Site::Lab(ID.parse().unwrap())));
            let host = format!("{}{insert}{}", &good[..at], good.get(at + cut..).unwrap_or(""));
            if let Some(Site::Lab(id)) = url.site(&host) {
                prop_assert_eq!(url.lab_origin(id), format!("https://{}", host.to_lowercase()));
            }
        }
    }
}
