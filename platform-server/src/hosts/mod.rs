//! How agents are dialled, and how what they say is made safe to use.

mod address;
mod channel;
pub mod report;

pub use address::Address;
pub use channel::{Agent, AgentChannel, connect};
