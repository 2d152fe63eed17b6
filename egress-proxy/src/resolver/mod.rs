//! The labs' resolver. It points an allowed name at the lab's gateway address, where the proxy
//! serves it, and says that no other name exists. It asks nobody, so no query leaves the host.

mod answer;
mod noise;
mod query;
mod tcp;
mod udp;

pub use self::{noise::Noise, tcp::serve_tcp, udp::Gateways};
