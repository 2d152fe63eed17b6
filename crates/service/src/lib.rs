//! What every long-running RootNode process does alike: log, stop, follow a config file, serve
//! HTTP and be monitored.

mod command_line;
mod listener;
mod live_file;
mod logging;
pub mod monitor;
mod process;
mod readiness;
mod repeat;

pub use command_line::command_line;
pub use listener::Listener;
pub use live_file::{LiveFile, read_text};
pub use process::{run, run_on};
pub use readiness::ready;
pub use repeat::repeat;
