//! The one place that reads YAML. Every error names its key and line.

use std::{collections::HashMap, fmt, io::Read};

use anyhow::{anyhow, ensure};
use libyaml_safer::{Event, EventData, Parser};
use serde::de::{DeserializeOwned, Deserializer, Visitor};

/// Our files nest four deep. The parser's time grows with the square of the depth.
const MAX_DEPTH: usize = 32;
/// What the text may come to once each alias is replaced by what it stands for.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// Roughly what a value takes besides its text.
const BYTES_PER_VALUE: usize = 32;

/// serde_yaml reads a whole file before it applies any limit, and tells no value's place. This is a
/// port of the same parser, which does both. It ends at a syntax error, for serde_yaml to describe.
fn events(text: &str) -> impl Iterator<Item = Event> {
    let mut parser = Parser::new();
    // It panics on a block scalar that ends the input without a line break.
    parser.set_input(text.as_bytes().chain(&b"\n"[..]));
    parser.map_while(Result::ok)
}

fn check_limits(text: &str) -> anyhow::Result<()> {
    // Each collection that is open, with the size at which it began.
    let (mut open, mut anchors, mut size) = (Vec::new(), HashMap::new(), 0);
    for Event { data, start_mark, .. } in events(text) {
        let began = size;
        size += BYTES_PER_VALUE;
        match data {
            EventData::Scalar { anchor, value, .. } => {
                size += value.len();
                anchors.extend(anchor.map(|name| (name, size - began)));
            }
            EventData::SequenceStart { anchor, .. } | EventData::MappingStart { anchor, .. } => {
                // An alias inside its own anchor never ends.
                anchors.extend(anchor.clone().map(|name| (name, MAX_EXPANDED_BYTES)));
                open.push((anchor, began));
            }
            EventData::SequenceEnd | EventData::MappingEnd => {
                anchors.extend(open.pop().and_then(|(name, began)| Some((name?, size - began))));
            }
            EventData::Alias { anchor } => size += anchors.get(&anchor).unwrap_or(&0),
            _ => {}
        }
        let line = start_mark.line + 1;
        ensure!(open.len() <= MAX_DEPTH, "nested too deeply at line {line}");
        ensure!(
            size <= MAX_EXPANDED_BYTES,
            "too large, counting what aliases repeat, at line {line}"
        );
    }
    Ok(())
}

pub fn parse<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    check_limits(text)?;
    // Only a `Value` refuses a repeated key. A map would silently keep the last.
    let value: serde_yaml::Value = serde_yaml::from_str(text).map_err(with_line)?;
    anyhow::ensure!(!value.is_null(), "the file is empty");
    serde_yaml::from_str(text).map_err(with_line)
}

/// serde_yaml leaves the place out when it is the file's first character.
fn with_line(error: serde_yaml::Error) -> anyhow::Error {
    match error.location() {
        Some(place) if place.index() == 0 => anyhow!("{error} at line 1"),
        _ => error.into(),
    }
}

/// An error about a value that parsed well, at the line of the deepest key of `path` that exists.
pub fn error_at(text: &str, path: &[&str], problem: impl fmt::Display) -> anyhow::Error {
    let line = line_of(text, path).map(|line| format!(" at line {line}")).unwrap_or_default();
    anyhow!("{}: {problem}{line}", path.join("."))
}

fn line_of(text: &str, path: &[&str]) -> Option<u64> {
    // How many keys and values have ended in each collection that is open.
    let (mut open, mut found, mut line) = (Vec::<usize>::new(), 0, None);
    for Event { data, start_mark, .. } in events(text) {
        match data {
            EventData::SequenceStart { .. } | EventData::MappingStart { .. } => {
                open.push(0);
                continue;
            }
            EventData::SequenceEnd | EventData::MappingEnd => _ = open.pop(),
            EventData::Scalar { value, .. }
                if open.len() == found + 1
                    && open[found] % 2 == 0
                    && path.get(found) == Some(&&*value) =>
            {
                (found, line) = (found + 1, Some(start_mark.line + 1));
            }
            _ => {}
        }
        let depth = open.len();
        if let Some(ended) = open.last_mut() {
            *ended += 1;
            // The value of the last key that was found has ended.
            if depth == found && *ended % 2 == 0 {
                break;
            }
        }
    }
    line
}

/// Parses a scalar while the parser still stands on it, so that an error gets its key and line.
pub fn parsed<'de, D: Deserializer<'de>, T>(input: D) -> Result<T, D::Error>
where
    T: std::str::FromStr<Err: fmt::Display>,
{
    struct Parse<T>(std::marker::PhantomData<T>);

    impl<T: std::str::FromStr<Err: fmt::Display>> Visitor<'_> for Parse<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("text")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    input.deserialize_str(Parse(std::marker::PhantomData))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_yaml::Value;

    use super::*;

    fn error(text: &str) -> String {
        parse::<Value>(text).unwrap_err().to_string()
    }

    #[test]
    fn brackets_in_text_are_text_and_only_real_nesting_counts() {
        let colours = "    printf '\\033[31mred\\033[0m'\n".repeat(200);
        parse::<Value>(&format!("files:\n  /motd: |\n{colours}")).unwrap();
        let hidden = format!("a: 1\nb: {}", r#"["]","#.repeat(60_000));
        assert_eq!(error(&hidden), "nested too deeply at line 2");
    }

    #[test]
    fn aliases_may_repeat_a_template_and_not_swell_without_bound() {
        let repeat = |times| format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(times));
        parse::<Value>(&repeat(50)).unwrap();
        let doubling = (1..64).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        let doubling = format!("a0: &a0 []\n{}", doubling.collect::<String>());
        for text in [&repeat(30_000), &doubling, "&a [*a]"] {
            assert!(error(text).starts_with("too large"));
        }
    }

    #[test]
    fn a_key_is_found_only_under_its_own_parents() {
        let text = "x: { a: 1 }\ny: a\na:\n  b: { d: c }\n  c: [c]\nz:\n  e: 1\n";
        let lines = [&["a"][..], &["a", "c"], &["a", "e"], &["a", "b", "c"], &["c"]];
        assert_eq!(
            lines.map(|path| line_of(text, path)),
            [Some(3), Some(5), Some(3), Some(4), None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn both_parsers_read_any_text_to_the_same_end(
            text in r#"([ \n\r\t\[\]{}:,&*!|>'"%@#?\\aé0+-]|: |- |\n  |---|%TAG |%YAML |!<|\\x|%C3){0,14}"#,
        ) {
            let whole = events(&text).any(|event| event.data == EventData::StreamEnd);
            prop_assert!(whole || serde_yaml::from_str::<Value>(&text).is_err());
        }
    }
}
