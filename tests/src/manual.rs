//! Finds what the manual tells its reader to paste.

use std::{fs, path::Path};

pub const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

/// The code blocks in one language, of one section of a page. A relative `page` is in `docs/`.
pub fn blocks(page: impl AsRef<Path>, heading: &str, language: &str) -> Vec<String> {
    let page = fs::read_to_string(Path::new(DOCS).join(page)).expect("the page exists");
    let (_, rest) = page.split_once(&format!("## {heading}\n")).expect("the heading exists");
    let section = rest.split("\n## ").next().unwrap_or_default();
    let fence = format!("```{language}\n");
    let blocks = section.split(&fence).skip(1).filter_map(|block| block.split("```").next());
    blocks.map(Into::into).collect()
}
