//! What every long-running RootNode process does alike: log, stop, and follow a config file.

mod live_file;
mod process;

pub use live_file::{LiveFile, read_text};
pub use process::run;
