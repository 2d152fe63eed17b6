//! The platform's rules, as pure functions. Nothing here reads a clock, a database or a host.

pub mod cohort;
mod decide;
mod environment;
mod event;
pub mod expiry;
mod lab;
pub mod outcome;
pub mod placement;
pub mod pool;
#[cfg(test)]
mod tests;
pub mod watch;

pub use decide::{Illegal, decide};
pub use environment::{Disposal, Effect, Environment, Input, Replacement, Request};
pub use event::Event;
pub use lab::{Blocked, DesiredState, Failure, Lab, LabState};
