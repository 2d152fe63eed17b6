//! Carries students' kept work from a lab to the database, and on to the next lab.

mod archive;
mod save;
mod stage;

pub use save::save;
pub use stage::stage;
