//! End-to-end tests of the real programs, each in a sealed world of its own.

#![allow(clippy::unwrap_used)]

mod bad_input;
mod containment;
mod dev_stack;
mod faults;
mod load;
mod mtls;
mod packets;
mod registry;
mod round_trip;
