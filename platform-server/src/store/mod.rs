//! All of the server's SQL, checked against the schema at compile time (`tests/sql.sh`). A method of
//! [`Store`] is a whole operation with a deadline. Those of [`Tx`] and [`EnvironmentTx`] are the steps
//! that `service` makes its transactions of.
//!
//! An environment's row is locked before any of its labs is touched. That orders everything that
//! happens to one environment, across all servers.

mod capacity;
mod clocks;
mod cohorts;
mod egress;
mod enums;
mod environment_tx;
mod environments;
mod events;
mod fleet;
mod handle;
mod hosts;
mod idempotency;
mod inspect;
mod keys;
mod labs;
mod lease;
mod links;
mod members;
mod origin;
mod orphans;
mod outcome;
mod pools;
mod renewal;
mod stats;
mod tx;
mod wanted;
mod work;

pub use clocks::ClockRecord;
pub use environment_tx::EnvironmentTx;
pub use events::{NewEvent, REAPER, SYSTEM};
pub use handle::{Store, with_deadline};
pub use idempotency::Caller;
pub use inspect::Migrations;
pub use keys::KeySecret;
pub use labs::{LabRecord, NewLab};
pub use lease::Leases;
pub use members::MemberTask;
pub use origin::Origin;
pub use outcome::OperationRef;
pub use tx::Tx;
pub use wanted::Sent;
pub use work::WaitingLab;
