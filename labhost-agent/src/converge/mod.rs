//! One task for each lab, which moves it towards its record and then keeps watch.
//!
//! Every step looks at what is there before it acts, so a restart at any point just goes on. A
//! newer generation interrupts waiting, but never a Docker call.

mod confine;
mod converger;
mod lab;
mod launch;
mod remove;
mod start;
mod supervise;
mod task;

pub use converger::Converger;
