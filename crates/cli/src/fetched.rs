//! An answer of the API's, as its type and as it came.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Value, value::RawValue};

/// It serializes as the server sent it, so `--json` shows what a newer server has added.
pub struct Fetched<T> {
    typed: T,
    raw: Box<RawValue>,
}

impl<T> Fetched<T> {
    pub fn read_as<U: de::DeserializeOwned>(&self) -> serde_json::Result<U> {
        serde_json::from_str(self.raw.get())
    }
}

impl<T> Deref for Fetched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.typed
    }
}

impl<'de, T: de::DeserializeOwned> Deserialize<'de> for Fetched<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(input)?;
        Ok(Self { typed: serde_json::from_str(raw.get()).map_err(de::Error::custom)?, raw })
    }
}

impl<T> Serialize for Fetched<T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        // Raw text would not be indented.
        serde_json::from_str::<Value>(self.raw.get()).map_err(ser::Error::custom)?.serialize(output)
    }
}
