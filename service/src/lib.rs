//! What every long-running RootNode process does alike: log, stop, and follow a config file.

mod command_line;
mod live_file;
mod process;
mod readiness;

pub use command_line::command_line;
pub use live_file::{LiveFile, read_text};
pub use process::run;
pub use readiness::ready;
