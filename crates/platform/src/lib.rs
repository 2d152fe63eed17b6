//! What the server and the gateway both do: hold sessions with PostgreSQL, hear its notifications,
//! dial an agent, and renew the certificate that they dial with.

mod connection;
mod database;
pub mod dial;
mod notifications;
pub mod renewal;
pub mod secret;
pub mod text;

pub use database::{Database, with_deadline};
pub use notifications::{Notification, Subscription, notify};

/// Has cargo check this crate's queries again whenever `tests/sql.sh` runs.
const _: Option<&str> = option_env!("SQLX_OFFLINE_DIR");
