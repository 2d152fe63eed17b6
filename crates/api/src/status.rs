//! Where an environment is in its life.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Only `destroyed` is terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Requested,
    Provisioning,
    Running,
    Resetting,
    Suspended,
    Destroying,
    Destroyed,
    Error,
}

crate::name::named_as_in_json!(Status);

impl Status {
    /// It is destroyed, or on its way there.
    pub fn is_ending(self) -> bool {
        matches!(self, Self::Destroying | Self::Destroyed)
    }
}
