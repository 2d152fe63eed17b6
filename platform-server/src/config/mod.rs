//! The files that an operator edits.

mod hosts;
mod policy;
mod yaml;

pub use hosts::{SeededHost, seeded_hosts};
pub use policy::{NAME_RULE, Policy, Template, is_name};
