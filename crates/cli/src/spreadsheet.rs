//! How text is put in a CSV cell so that a spreadsheet neither runs nor changes it, and how it is
//! taken out again.

/// The column of a links file in which every id is marked as text.
pub const ID_AS_TEXT: &str = "id_as_text";

/// A spreadsheet runs a cell that starts with one of these. Some take the full-width forms too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn is_formula(text: &str) -> bool {
    text.trim_start_matches(|c: char| c.is_whitespace() || c == '"').starts_with(FORMULA_STARTS)
}

/// An apostrophe in front makes a cell text. Where the list separator is a semicolon, a spreadsheet
/// starts a new cell after each one, so those get an apostrophe too.
pub fn marked(text: &str) -> String {
    format!("'{}", text.replace(';', ";'"))
}

pub fn unmarked(cell: &str) -> Option<String> {
    cell.strip_prefix('\'').map(|text| text.replace(";'", ";"))
}

/// The text as it is, unless it would run.
pub fn inert(text: &str) -> String {
    if text.split(';').any(is_formula) { marked(text) } else { text.into() }
}
