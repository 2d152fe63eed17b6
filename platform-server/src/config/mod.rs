//! The files that an operator edits.

mod gateway_url;
mod hosts;
pub mod path_pattern;
mod policy;
mod yaml;

pub use gateway_url::{GatewayUrl, Site, is_origin};
pub use hosts::{SeededHost, seeded_hosts};
pub use policy::{IdleRules, NAME_RULE, Policy, Template, is_name};
