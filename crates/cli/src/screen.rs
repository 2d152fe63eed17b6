//! Standard output: tables or JSON, once or watched. Text from the server passes through
//! [`printable`], since students write some of it.

use std::{
    cell::Cell,
    io::{ErrorKind, Read, Write},
    thread::sleep,
    time::Duration,
};

use anyhow::Context;
use comfy_table::{Table, presets};
use console::Term;
use serde::Serialize;

use crate::{
    exit::Exit,
    fetched::Fetched,
    printable::{printable, steers},
    terminal,
};

/// Lively to the eye, and no load for the server.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct View {
    /// Show it again whenever it changes, until Ctrl-C.
    #[arg(long, short)]
    watch: bool,
}

/// A heading, and how to get an item's text under it.
pub type Column<T> = (&'static str, fn(&T) -> String);

pub struct Screen {
    pub json: bool,
    closed: Cell<bool>,
}

impl Screen {
    pub fn new(json: bool) -> Self {
        Self { json, closed: Cell::new(false) }
    }

    /// A reader that has gone, as `head` does, is no error: the command keeps its own exit code.
    pub fn write(&self, mut content: impl Read) -> anyhow::Result<()> {
        let mut stdout = std::io::stdout().lock();
        match std::io::copy(&mut content, &mut stdout).and_then(|_| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.closed.set(true),
            written => written.context("writing the output")?,
        }
        Ok(())
    }

    pub fn show<T: Serialize>(
        &self,
        value: &T,
        draw: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = if self.json {
            json(&serde_json::to_string_pretty(value)?)
        } else {
            printable(&draw(value))
        };
        self.write(format!("{}\n", text.trim_end()).as_bytes())
    }

    pub fn view<T: Serialize>(
        &self,
        view: &View,
        fetch: impl Fn() -> anyhow::Result<T>,
        draw: impl Fn(&T) -> String,
    ) -> anyhow::Result<()> {
        let mut value = fetch()?;
        if !view.watch {
            return self.show(&value, draw);
        }
        let (term, mut shown) = (Term::stdout(), String::new());
        while !self.closed.get() {
            let text = if self.json {
                json(&serde_json::to_string(&value)?)
            } else {
                printable(&draw(&value))
            };
            if text != shown {
                if term.is_term() && !self.json {
                    term.clear_screen()?;
                }
                self.write(format!("{text}\n").as_bytes())?;
                shown = text;
            }
            sleep(WATCH_INTERVAL);
            match fetch() {
                Ok(now) => value = now,
                Err(error) if Exit::of(&error) == Exit::Unavailable => {
                    terminal::note(format_args!("{error:#} Trying again."));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn list<T>(
        &self,
        view: &View,
        columns: &[Column<T>],
        fetch: impl Fn() -> anyhow::Result<Vec<Fetched<T>>>,
    ) -> anyhow::Result<()> {
        self.view(view, fetch, |list| table(columns, list.iter().map(|item| &**item)))
    }
}

/// JSON lets DEL and the C1 controls stand as they are. They can only be inside a string.
fn json(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if steers(character) {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    safe
}

pub fn table<'a, T: 'a>(columns: &[Column<T>], items: impl IntoIterator<Item = &'a T>) -> String {
    let header = columns.iter().map(|(heading, _)| heading.to_string()).collect();
    let row = |item| columns.iter().map(|(_, cell)| cell(item).replace('\n', " ")).collect();
    aligned([header].into_iter().chain(items.into_iter().map(row)))
}

/// One item, a field to a line. Empty fields are left out.
pub fn sheet<T>(fields: &[Column<T>], item: &T) -> String {
    let rows = fields.iter().map(|(name, cell)| vec![name.to_string(), cell(item)]);
    aligned(rows.filter(|row| !row[1].is_empty()))
}

fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let cell = |text: String| match text.is_empty() {
        true => "-".into(),
        false => printable(&text).replace('\t', " "),
    };
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|row| row.into_iter().map(cell)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HOSTILE: &str = "a\x1b[2J\u{9b}\u{202e}\r\x7fb\nc";

    #[test]
    fn a_table_lines_up_and_no_cell_steers_the_terminal_or_forges_a_row() {
        let columns: &[Column<[&str; 2]>] = &[("A", |v| v[0].into()), ("B", |v| v[1].into())];
        let drawn = table(columns, &[[HOSTILE, "1"], ["学生", ""]]);
        assert_eq!(drawn, "A        B\na[2Jb c  1\n学生     -");
    }

    #[test]
    fn json_keeps_every_character_and_prints_none_that_steers() {
        let printed = json(&json!(HOSTILE).to_string());
        assert!(!printed.contains(steers));
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), HOSTILE);
    }
}
