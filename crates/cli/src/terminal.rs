//! Standard error: notes, questions and progress. Bars are drawn only on a terminal.

use std::{
    fmt::Display,
    io::{IsTerminal, Write, stderr, stdin},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{exit::Exit, printable::printable};

/// How often a spinner turns.
const TICK: Duration = Duration::from_millis(120);
/// A message names this many of a list, and counts the rest.
const MAX_NAMED: usize = 5;

pub fn note(text: impl Display) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(stderr(), "{}", printable(&text.to_string()));
}

/// `1 student`, `2 students`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b, c, d, e and 7 more`.
pub fn some_of(all: impl IntoIterator<Item = impl Display>) -> String {
    let mut all = all.into_iter();
    let named: Vec<_> = all.by_ref().take(MAX_NAMED).map(|item| item.to_string()).collect();
    match all.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// Succeeds only after a yes typed at a terminal.
pub fn confirm(consequence: &str) -> anyhow::Result<()> {
    if !(stdin().is_terminal() && stderr().is_terminal()) {
        let message =
            format!("{consequence} There is no terminal to ask at: add --yes to go ahead.");
        return Err(Exit::NotConfirmed.because(message));
    }
    write!(stderr(), "{} Go ahead? [y/N] ", printable(consequence))?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Exit::NotConfirmed.because("Nothing was changed.")),
    }
}

fn progress(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is a constant");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(TICK);
    bar
}

pub fn bar(length: usize) -> ProgressBar {
    progress(ProgressBar::new(length as u64), "{bar:30} {pos}/{len} {elapsed} {wide_msg}")
}

pub fn while_spinning<T>(message: &str, work: impl FnOnce() -> T) -> T {
    let spinner = progress(ProgressBar::new_spinner(), "{spinner} {elapsed} {wide_msg}");
    spinner.set_message(printable(message));
    work()
}
