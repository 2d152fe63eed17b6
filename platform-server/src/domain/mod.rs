//! The platform's rules, as pure functions. Nothing here reads a clock, a database or a host.

pub mod cohort;
mod decide;
mod environment;
mod event;
mod lab;
pub mod pool;
#[cfg(test)]
mod tests;

pub use decide::{Illegal, decide};
pub use environment::{Disposal, Effect, Environment, Input, Replacement, Request, Status};
pub use event::{Event, Expiry};
pub use lab::{DesiredState, Failure, Lab, LabState};
