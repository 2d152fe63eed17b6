//! Splits a roster's text into rows, by the delimiter that it states or that fits it best.

use anyhow::{bail, ensure};
use csv::{ReaderBuilder, StringRecord};

/// A tie goes to the later one. Names and numbers hold commas more often than the others.
const DELIMITERS: [u8; 4] = *b"|,;\t";
/// The header is among this many rows, and they are enough to judge a delimiter by.
pub const SAMPLE: usize = 50;
/// Ten for each student of the largest cohort, as in an export with a row for each enrolment.
const MAX_ROWS: usize = 100_000;
/// As many as Excel has.
const MAX_COLUMNS: usize = 16_384;

pub struct Row {
    /// Where it starts, from 1.
    pub line: u64,
    pub cells: StringRecord,
}

impl Row {
    /// Without the blank and invisible characters around it. Empty past the row's end.
    pub fn cell(&self, column: usize) -> &str {
        let unseen = |c: char| {
            c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{1a}')
        };
        self.cells.get(column).unwrap_or_default().trim_matches(unseen)
    }

    /// The cells that hold something, with their columns.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        (0..self.cells.len()).map(|at| (at, self.cell(at))).filter(|(_, cell)| !cell.is_empty())
    }
}

/// The rows that hold something. `header_width` says how many headings it finds in a sample.
pub fn split(text: &str, header_width: impl Fn(&[Row]) -> usize) -> anyhow::Result<Vec<Row>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let first_line = text.lines().next().unwrap_or_default();
    let (text, delimiter) = match stated_delimiter(first_line) {
        Some(delimiter) => (&text[first_line.len()..], delimiter),
        None => {
            let fit = |delimiter: u8| {
                let sample: Vec<_> = read(&text, delimiter).take(SAMPLE).flatten().collect();
                let headings = header_width(&sample);
                // A bar is also common inside an id, so it takes a header to make it a delimiter.
                let even =
                    if delimiter == b'|' && headings < 2 { 0 } else { evenly_split(&sample) };
                // One column fits them all alike, and then is plain CSV.
                (headings, even, delimiter == b',' && even == 0)
            };
            (&text[..], DELIMITERS.into_iter().max_by_key(|d| fit(*d)).unwrap_or(b','))
        }
    };
    let rows = read(text, delimiter).take(MAX_ROWS + 1).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(rows.len() <= MAX_ROWS, "a roster has at most {MAX_ROWS} rows.");
    Ok(rows)
}

/// Excel's `sep=;` line.
fn stated_delimiter(line: &str) -> Option<u8> {
    let (key, rest) = line.trim_start_matches('"').split_at_checked("sep=".len())?;
    let delimiter = rest.bytes().next().filter(|byte| !byte.is_ascii_alphanumeric())?;
    (key.eq_ignore_ascii_case("sep=") && delimiter.is_ascii()).then_some(delimiter)
}

/// The most rows that have the same number of cells, and more than one.
fn evenly_split(rows: &[Row]) -> usize {
    let widths = || rows.iter().map(|row| row.cells.len()).filter(|width| *width > 1);
    widths().map(|width| widths().filter(|other| *other == width).count()).max().unwrap_or(0)
}

fn read(text: &str, delimiter: u8) -> impl Iterator<Item = anyhow::Result<Row>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    let mut reader = builder.from_reader(text.as_bytes());
    let mut next = move || {
        let (mut cells, start) = (StringRecord::new(), reader.position().clone());
        if !reader.read_record(&mut cells)? {
            return Ok(None);
        }
        let source = text.get(start.byte() as usize..reader.position().byte() as usize);
        let source = source.unwrap_or_default();
        let line = start.line() + source.bytes().take_while(|byte| *byte == b'\n').count() as u64;
        ensure!(cells.len() <= MAX_COLUMNS, "line {line} has more than {MAX_COLUMNS} columns.");
        // The parser lets a stray quote swallow the rows below it.
        let mut rest = source;
        for cell in cells.iter().filter(|cell| cell.contains('\n')) {
            match rest.split_once(&format!("\"{}\"", cell.replace('"', "\"\""))) {
                Some((_, after)) => rest = after,
                None => bail!("line {line} opens a quote (\") and does not close it."),
            }
        }
        Ok(Some(Row { line, cells }))
    };
    std::iter::from_fn(move || next().transpose())
        .filter(|row| !row.as_ref().is_ok_and(|row| row.filled().next().is_none()))
}

/// A cell in a message: quoted, and cut short.
pub fn shown(cell: &str) -> String {
    /// Enough to find it in the file.
    const MAX_CHARS: usize = 60;
    match cell.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}…", &cell[..end]),
        None => format!("{cell:?}"),
    }
}
