//! The HTTP contract, as types: what callers send, what they get back, and the names of events and
//! errors. The OpenAPI document is made from these, so their comments are read by the API's users.
//!
//! A field that a `read` key may not see has the type [`Private`].

mod code;
mod cohort;
mod environment;
mod event;
mod fleet;
mod host;
mod key;
mod name;
mod private;
mod problem;
#[cfg(feature = "server")]
mod sql;
mod status;
mod text;

pub use code::ErrorCode;
pub use cohort::{
    Cohort, Counts, Forecast, Member, MemberState, StateCohort, StateOptions, Stated,
};
pub use environment::{
    CreateEnvironment, DestroyOptions, Environment, Extension, KeptWork, LabHealth, ListQuery,
    LogsQuery, Pending, ResetOptions,
};
pub use event::{Event, EventDetail, EventType, EventsQuery, MemoryLimit};
pub use fleet::{FleetRefusal, Health, HealthStatus, Orphan, Pool, RefusalCount};
pub use host::{BlockedLab, DoctorQuery, Host, Resources, StateHost, WriteOffOptions};
pub use key::{CreateKey, IssuedKey, Key, Role, Rotation};
pub use private::{Private, revealed, revealing};
pub use problem::Problem;
pub use status::Status;
pub use text::Text;

pub const KEY_HEADER: &str = "X-Provisioner-Key";
