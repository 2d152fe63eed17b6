//! Reads student ids from a file as a spreadsheet, a learning platform or a person wrote it: into
//! rows (`rows`), of which one column has the ids (`layout`), which are then checked (`ids`).
//!
//! Whatever is decided or left out is told in a note. What cannot be decided is an error that names
//! the line and the flag that settles it.

mod headings;
mod ids;
mod layout;
mod options;
mod rows;
#[cfg(test)]
mod tests;

use std::{fs::File, io::Read, path::Path};

use anyhow::ensure;

pub use self::options::Options;
use self::rows::shown;
use crate::{exit::Exit, terminal::count};

/// Holds the largest cohort with a wide gradebook row for each student.
const MAX_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct Roster {
    /// In the file's order, each once.
    pub ids: Vec<String>,
    pub notes: Vec<String>,
}

/// `-` is standard input.
pub fn read(path: &Path, options: &Options) -> anyhow::Result<Roster> {
    let read = || {
        let source: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(File::open(path)?),
        };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        parse(&bytes, options)
    };
    read().map_err(|error| Exit::BadInput.because(format!("{}: {error:#}", path.display())))
}

pub fn parse(bytes: &[u8], options: &Options) -> anyhow::Result<Roster> {
    ensure!(bytes.len() <= MAX_BYTES, "a roster is at most {} MiB.", MAX_BYTES >> 20);
    // A byte-order mark selects UTF-16. Bytes that do not decode matter only inside an id.
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    ensure!(
        !text.contains('\0'),
        "this is a workbook, or text that is not UTF-8. Save it as \"CSV UTF-8\"."
    );
    let rows = rows::split(&text, |sample| layout::header_width(sample, options))?;
    let mut notes = Vec::new();
    let layout = layout::find(&rows, options, &mut notes)?;
    let ids = ids::collect(&layout, options.as_is, &mut notes)?;
    let (students, first) = (count(ids.len(), "student"), shown(&ids[0]));
    notes.insert(0, format!("Read {students} from {}. The first is {first}.", layout.describe()));
    Ok(Roster { ids, notes })
}
