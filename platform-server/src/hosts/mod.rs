//! How agents are dialled, and how what they say is made safe to use.

pub mod agent;
pub mod channel;
pub mod report;
