//! What a lab may learn from a request's headers, and what it may say in a response's.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::credentials::{COOKIE, TOKEN_HEADER, cookies};

/// `Connection` may name more. `Transfer-Encoding` is hyper's to set.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// These reach past the lab's origin, or outlast the lab: they clear the whole domain's cookies,
/// send later requests or reports of them elsewhere, or pin the browser to a scheme.
const BEYOND_THE_LAB: [&str; 5] =
    ["alt-svc", "clear-site-data", "nel", "report-to", "strict-transport-security"];

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

pub fn names_websocket(headers: &HeaderMap) -> bool {
    tokens(headers, header::UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case("websocket"))
}

/// Removes the headers of one hop, and those that `unwanted` picks. A WebSocket's are put back.
fn remove(headers: &mut HeaderMap, websocket: bool, unwanted: impl Fn(&str) -> bool) {
    // With both, the two hops could disagree on where the body ends.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let named = tokens(headers, header::CONNECTION).filter_map(|name| name.parse().ok());
    let picked =
        |name: &&HeaderName| HOP_BY_HOP.contains(&name.as_str()) || unwanted(name.as_str());
    for name in headers.keys().filter(picked).cloned().chain(named).collect::<Vec<_>>() {
        headers.remove(name);
    }
    if websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// In any case of letters, since that is how browsers match the prefix.
fn is_ours(cookie: &[u8]) -> bool {
    cookie.get(..COOKIE.len()).is_some_and(|name| name.eq_ignore_ascii_case(COOKIE.as_bytes()))
}

pub fn clean_request(headers: &mut HeaderMap, scheme: &'static str, websocket: bool) {
    let kept = cookies(headers).filter(|pair| !is_ours(pair)).collect::<Vec<_>>().join(&b"; "[..]);
    remove(headers, websocket, |name| {
        ["cookie", "forwarded", "x-real-ip", "x-provisioner-key", TOKEN_HEADER.as_str()]
            .contains(&name)
            || name.starts_with("x-forwarded-")
    });
    if let Some(kept) = HeaderValue::from_bytes(&kept).ok().filter(|kept| !kept.is_empty()) {
        headers.insert(header::COOKIE, kept);
    }
    headers.insert(HeaderName::from_static("x-forwarded-proto"), HeaderValue::from_static(scheme));
}

pub fn clean_response(headers: &mut HeaderMap, websocket: bool) {
    let set: Vec<_> = headers.get_all(header::SET_COOKIE).iter().filter_map(confine).collect();
    // An nginx in front takes `X-Accel-*` as orders.
    remove(headers, websocket, |name| {
        name == "set-cookie"
            || BEYOND_THE_LAB.contains(&name)
            || (name.starts_with("x-accel-") && name != "x-accel-buffering")
    });
    for cookie in set {
        headers.append(header::SET_COOKIE, cookie);
    }
    // `origin` never sees what a cache serves, so the response carries the same rules.
    let value = HeaderValue::from_static;
    headers.append(header::CONTENT_SECURITY_POLICY, value("frame-ancestors 'self'"));
    headers.append(header::CACHE_CONTROL, value("private"));
    headers.insert(HeaderName::from_static("cross-origin-resource-policy"), value("same-origin"));
    // Turns `document.domain` off, by which two siblings could become one origin.
    headers.insert(HeaderName::from_static("origin-agent-cluster"), value("?1"));
}

/// A lab's `Set-Cookie` for its own hostname alone. A cookie with no name is dropped, since a
/// browser sends its value back bare, where it can pose as ours.
fn confine(line: &HeaderValue) -> Option<HeaderValue> {
    fn name(part: &[u8]) -> &[u8] {
        part.split(|&byte| byte == b'=').next().unwrap_or_default().trim_ascii()
    }
    let mut parts = line.as_bytes().split(|&byte| byte == b';');
    let pair = parts.next().filter(|pair| pair.contains(&b'='))?;
    if name(pair).is_empty() || is_ours(name(pair)) {
        return None;
    }
    let attributes = parts.filter(|part| !name(part).eq_ignore_ascii_case(b"domain"));
    let kept: Vec<_> = std::iter::once(pair).chain(attributes).collect();
    HeaderValue::from_bytes(&kept.join(&b';')).ok()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn with(name: HeaderName, lines: &[String]) -> HeaderMap {
        lines
            .iter()
            .map(|line| (name.clone(), HeaderValue::from_bytes(line.as_bytes()).unwrap()))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn our_cookie_is_removed_wherever_it_stands_and_the_labs_stay(
            lines in prop::collection::vec("([ \t]?(a=1|é=2|__Host-rootnode=secret|);){0,4}", 1..3),
        ) {
            let mut headers = with(header::COOKIE, &lines);
            clean_request(&mut headers, "https", false);
            let left = format!("{headers:?}");
            prop_assert!(!left.contains("secret"), "{left}");
            prop_assert_eq!(left.matches("a=1").count(), lines.concat().matches("a=1").count());
        }

        #[test]
        fn no_spelling_of_a_cookie_names_a_domain_or_poses_as_ours(
            line in "[ =]{0,2}(a|__[hH]ost-rootnode) ?=?1(;[ \t]?([dD]omain ?=x|Path=/|)){0,3}",
        ) {
            let mut headers = with(header::SET_COOKIE, std::slice::from_ref(&line));
            clean_response(&mut headers, false);
            let left = format!("{:?}", headers.get(header::SET_COOKIE)).to_lowercase();
            prop_assert!(!left.contains("domain") && !left.contains("rootnode"), "{left}");
            prop_assert!(!line.starts_with("a=1") || left.contains("a=1"));
        }
    }
}
