//! The one place that reads YAML. Every error names its key and line.

use std::fmt;

use anyhow::anyhow;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

/// The parser's time grows with the square of the nesting, which only brackets can make deep.
const MAX_OPEN_BRACKETS: i32 = 100;

pub fn parse<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    let mut open = 0;
    for (index, line) in text.lines().enumerate() {
        for byte in line.bytes() {
            open =
                0.max(open + i32::from(b"[{".contains(&byte)) - i32::from(b"]}".contains(&byte)));
            anyhow::ensure!(open <= MAX_OPEN_BRACKETS, "nested too deeply at line {}", index + 1);
        }
    }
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
    let place = (1..=path.len()).rev().find_map(|depth| {
        Seek(&path[..depth]).deserialize(serde_yaml::Deserializer::from_str(text)).err()?.location()
    });
    let line = place.map(|place| format!(" at line {}", place.line())).unwrap_or_default();
    anyhow!("{}: {problem}{line}", path.join("."))
}

/// Walks to a key and fails there, since an error is the only way that serde_yaml tells a place.
struct Seek<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        if self.0.is_empty() { input.deserialize_unit(self) } else { input.deserialize_map(self) }
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("another key")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match self.0.split_first() {
                Some((wanted, rest)) if *wanted == key => map.next_value_seed(Seek(rest))?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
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
