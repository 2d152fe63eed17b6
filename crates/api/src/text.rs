//! A caller's own text, such as a student's id.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MAX_BYTES: usize = 256;

/// Opaque text of 1 to 256 bytes, not blank, with no control characters.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(min_length = 1, max_length = 256)]
pub struct Text(pub String);

impl Text {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Text {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text {
            _ if text.trim().is_empty() => Err("must not be empty"),
            _ if text.len() > MAX_BYTES => Err("must be at most 256 bytes"),
            _ if text.contains(char::is_control) => Err("must not hold control characters"),
            _ => Ok(Self(text)),
        }
    }
}
