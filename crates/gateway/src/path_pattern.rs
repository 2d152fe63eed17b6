//! The patterns of `ignore_activity`: a path in which `*` stands for one segment, and a final `**`
//! for all that follows.

pub fn check(pattern: &str) -> Result<(), String> {
    let plain = |segment: &str| {
        segment == "*" || segment.bytes().all(|b| b.is_ascii_graphic() && !b"*?#".contains(&b))
    };
    if pattern.starts_with('/')
        && pattern.strip_suffix("/**").unwrap_or(pattern).split('/').all(plain)
    {
        return Ok(());
    }
    Err(format!(
        "{pattern:?} must be a path without a query, such as /api/*/time or /poll/**, \
         where * is a whole segment"
    ))
}

pub fn matches(pattern: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    for wanted in pattern.split('/') {
        match (wanted, segments.next()) {
            ("**", _) => return true,
            (_, Some(segment)) if wanted == "*" || wanted == segment => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_pattern_that_could_never_match_is_refused() {
        for bad in ["", "api", "/a?b=1", "/a*", "/**/a", "/a b"] {
            assert!(check(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn a_star_is_one_segment_and_two_are_the_rest(path in "(/[a-c]{1,2}){1,4}") {
            for (pattern, expected) in [
                (path.clone(), true),
                (format!("{path}/**"), true),
                (format!("{path}/*"), false),
                (format!("{path}a"), false),
                ("/*/*".into(), path.matches('/').count() == 2),
            ] {
                prop_assert!(check(&pattern).is_ok());
                prop_assert_eq!(matches(&pattern, &path), expected);
            }
        }
    }
}
