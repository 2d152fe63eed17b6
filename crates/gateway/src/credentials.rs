//! The three secrets that a student shows: routing token, login code and cookie. Only their digests are
//! kept or compared.

use aws_lc_rs::digest::Digest;
use http::{HeaderMap, HeaderName, header};
use rootnode_platform::secret::digest;
use subtle::ConstantTimeEq;

use crate::store::Route;

/// A browser takes a `__Host-` cookie only from that very hostname, so no sibling can plant one.
pub const COOKIE: &str = "__Host-rootnode";
pub const TOKEN_HEADER: HeaderName = HeaderName::from_static("x-routing-token");
/// Twice the longest secret that is issued.
const MAX_SECRET_LEN: usize = 128;

/// Whether this is worth asking PostgreSQL about.
pub fn is_well_formed(secret: &str) -> bool {
    (1..=MAX_SECRET_LEN).contains(&secret.len())
        && secret.bytes().all(|b| b.is_ascii_alphanumeric())
}

/// `Lax`, because `origin` is stricter than any SameSite setting.
pub fn set_cookie(value: &str) -> String {
    format!("{COOKIE}={value}; Path=/; Secure; HttpOnly; SameSite=Lax")
}

/// Every `name=value` of a request. A lab's cookies need not be UTF-8.
pub fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(header::COOKIE).into_iter();
    let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs.map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty())
}

/// What a request offers as its right to a lab.
pub enum Credential {
    Token(Digest),
    Cookie(Digest),
}

impl Credential {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        if let Some(token) = headers.get(TOKEN_HEADER) {
            return Some(Self::Token(digest(token.as_bytes())));
        }
        let value = cookies(headers)
            .find_map(|pair| pair.strip_prefix(COOKIE.as_bytes())?.strip_prefix(b"="))?;
        Some(Self::Cookie(digest(value)))
    }

    pub fn opens(&self, route: &Route) -> bool {
        match self {
            Self::Token(shown) => shown.as_ref().ct_eq(&route.token_digest).into(),
            Self::Cookie(shown) => shown.as_ref().ct_eq(&route.cookie_digest).into(),
        }
    }
}
