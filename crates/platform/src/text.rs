//! Text from a host or a lab, made safe to store, log and show.

pub const MAX_LINE: usize = 300;

/// At most `max` characters, with no control character but line breaks and tabs.
pub fn clean(text: &str, max: usize) -> String {
    text.chars().filter(|c| !c.is_control() || "\n\t".contains(*c)).take(max).collect()
}

/// One short line, so that it forges none in a log. `None` for the empty text.
pub fn line(text: &str) -> Option<String> {
    Some(clean(text, MAX_LINE).replace('\n', " ")).filter(|line| !line.is_empty())
}
