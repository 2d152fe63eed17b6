//! The use cases, one file each. Each locks what it changes, loads it, lets `domain` decide, and
//! applies that in the same transaction, within one deadline. None waits for a host.

mod admission;
mod allocation;
mod apply;
mod blocked;
pub mod cohorts;
mod create;
mod hear;
mod idle;
mod members;
mod observe;
mod pools;
mod reap;
mod remove_host;
mod request;
mod restored;
mod save;
mod token;

pub use admission::admit;
pub use blocked::{Step, block};
pub use create::{NewEnvironment, create, template_named};
pub use hear::hear;
pub use idle::{extend, record_activity};
pub use members::act_on_a_member;
pub use observe::{observe, rejected};
pub use pools::{pools, refill_pools};
pub use reap::reap;
pub use remove_host::{remove_host, write_off};
pub use request::request;
pub use restored::recover_deadlines;
pub use save::{Saved, saved};
pub use token::rotate_token;
