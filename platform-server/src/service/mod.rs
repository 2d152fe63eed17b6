//! The use cases, one file each. Each locks what it changes, loads it, lets `domain` decide, and
//! applies that in the same transaction, within one deadline. None waits for a host.

mod admission;
mod allocation;
mod apply;
mod create;
mod members;
mod observe;
mod pools;
mod reap;
mod request;
mod save;
mod write_off;

pub use admission::admit;
pub use create::{NewEnvironment, create, template_named};
pub use members::act_on_a_member;
pub use observe::{observe, rejected};
pub use pools::refill_pools;
pub use reap::reap;
pub use request::request;
pub use save::{Saved, saved};
pub use write_off::write_off;
