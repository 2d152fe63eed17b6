//! Tells a request that the student or the lab's own page made from one that another page made.
//!
//! Labs are siblings under one domain, so a browser sends a lab's cookie along whichever lab's page
//! asks. These headers are the ones that a page cannot forge.

use http::{HeaderMap, header};

/// `own` is the lab's origin. A script sends none of these headers, and has no cookie by accident.
pub fn is_foreign(headers: &HeaderMap, own: &str) -> bool {
    let [site, origin, referer] =
        ["sec-fetch-site", header::ORIGIN.as_str(), header::REFERER.as_str()]
            .map(|name| headers.get(name).map(|value| value.as_bytes()));
    let own = own.as_bytes();
    match (site, origin) {
        // A page's own form says `null` under `Referrer-Policy: no-referrer`.
        (Some(b"same-origin"), Some(b"null")) | (Some(b"same-origin" | b"none"), None) => false,
        (Some(b"same-origin" | b"none") | None, Some(origin)) => origin != own,
        (Some(_), _) => true,
        (None, None) => referer
            .is_some_and(|page| !page.strip_prefix(own).is_some_and(|path| path.starts_with(b"/"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_student_and_the_labs_own_page_are_at_home() {
        const OWN: &str = "https://a.labs.example";
        for (foreign, sent) in [
            (false, &[][..]),
            (false, &[("sec-fetch-site", "none")]),
            (false, &[("sec-fetch-site", "same-origin"), ("origin", "null")]),
            (false, &[("origin", OWN)]),
            (false, &[("referer", "https://a.labs.example/page")]),
            (true, &[("sec-fetch-site", "same-site")]),
            (true, &[("sec-fetch-site", "cross-site"), ("origin", OWN)]),
            (true, &[("sec-fetch-site", "same-origin"), ("origin", "https://b.labs.example")]),
            (true, &[("origin", "null")]),
            (true, &[("origin", "http://a.labs.example")]),
            (true, &[("referer", "https://a.labs.example.other.example/")]),
        ] {
            let headers = sent.iter().map(|(n, v)| (n.parse().unwrap(), v.parse().unwrap()));
            assert_eq!(is_foreign(&headers.collect(), OWN), foreign, "{sent:?}");
        }
    }
}
