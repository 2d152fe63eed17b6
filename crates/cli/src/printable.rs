//! Text that cannot steer a terminal. Students write some of what the server sends.

/// A terminal acts on it, or it reorders the text around it.
pub fn steers(character: char) -> bool {
    let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || (character.is_control() && !matches!(character, '\n' | '\t'))
}

pub fn printable(text: &str) -> String {
    text.replace(steers, "")
}
