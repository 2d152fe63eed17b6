//! What `platform-server doctor` and `labhost-agent doctor` share.
//!
//! A check gathers facts, changing nothing, and a pure function judges them. What could not be
//! inspected gets no result. No result holds a secret or the content of a file.

pub mod certificate;
mod check;
mod command;

pub use check::{Check, Status, quote, quote_path};
pub use command::{Options, table};
