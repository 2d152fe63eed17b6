//! The flags that settle what the reader cannot decide.

use std::num::NonZeroU64;

#[derive(clap::Args, Default)]
#[group(id = "reading")]
pub struct Options {
    /// The column with the ids: its heading, or its number from 1.
    #[arg(long)]
    pub column: Option<String>,
    /// The line that holds the header. Students start below it.
    #[arg(long, value_name = "LINE")]
    pub header_line: Option<NonZeroU64>,
    /// The first line is a student.
    #[arg(long, conflicts_with = "header_line")]
    pub no_header: bool,
    /// Take every id as it is written, even one that looks like a note or a spreadsheet's damage.
    #[arg(long)]
    pub as_is: bool,
}
