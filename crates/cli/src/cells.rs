//! Values as the text of a table's cells. What is absent is the empty text.

use chrono::{DateTime, Local, Utc};

/// One long reason must not stretch a whole table. `env show` and `--json` have all of it.
const MAX_REASON_CHARS: usize = 100;

pub fn text(value: &Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

pub fn yes_or_no(yes: bool) -> String {
    if yes { "yes" } else { "no" }.into()
}

/// In the user's time zone.
pub fn time(time: impl Into<Option<DateTime<Utc>>>) -> String {
    text(&time.into().map(|time| time.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S %:z")))
}

/// The start of the first line.
pub fn brief(whole: &str) -> String {
    let start: String = whole.chars().take_while(|c| *c != '\n').take(MAX_REASON_CHARS).collect();
    if start.len() < whole.len() { start + "…" } else { start }
}
