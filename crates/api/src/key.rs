//! Named API keys.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Private;

/// Each role may do all that the one before it may.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Read,
    Manage,
    Admin,
}

crate::name::named_as_in_json!(Role);

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Key {
    pub name: String,
    pub role: Role,
    pub created_at: DateTime<Utc>,
    /// When its newest secret was made.
    pub issued_at: DateTime<Utc>,
    /// When the last of its earlier secrets stops working. Null if none works.
    pub overlap_ends_at: Option<DateTime<Utc>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct IssuedKey {
    #[serde(flatten)]
    pub key: Key,
    /// For `X-Provisioner-Key`. It is shown only this once.
    #[schema(value_type = String)]
    pub secret: Private,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateKey {
    /// What the audit trail calls it.
    #[schema(pattern = "^[A-Za-z0-9._-]{1,63}$")]
    pub name: String,
    pub role: Role,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Rotation {
    /// How long earlier secrets go on working: 24h unless given, and at most 30 days.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = Option<String>, example = "1h")]
    pub overlap: Option<Duration>,
}
