//! Finds a roster's header, if it has one, and the column that holds the ids.

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};

use super::{
    headings::{Rank, folded, rank},
    options::Options,
    rows::{Row, SAMPLE, shown},
};
use crate::terminal::some_of;

pub struct Layout<'a> {
    pub header: Option<&'a Row>,
    pub column: usize,
    /// Everything below the header.
    pub body: &'a [Row],
}

impl Layout<'_> {
    pub fn describe(&self) -> String {
        match self.header {
            Some(header) => {
                format!(
                    "the column headed {} on line {}",
                    shown(header.cell(self.column)),
                    header.line
                )
            }
            None if self.column > 0 => {
                format!("column {} of a list with no header", self.column + 1)
            }
            None => "a list with no header".into(),
        }
    }
}

/// What `--column` says.
#[derive(Clone, Copy)]
enum Wanted<'a> {
    Any,
    Heading(&'a str),
    Position(usize),
}

impl<'a> Wanted<'a> {
    fn of(options: &'a Options) -> Self {
        match options.column.as_deref().map(|text| (text, text.parse::<usize>())) {
            None => Self::Any,
            Some((_, Ok(number @ 1..))) => Self::Position(number - 1),
            Some((heading, _)) => Self::Heading(heading),
        }
    }
}

/// The columns with this heading: as it is written, or else but for case and punctuation.
fn headed(row: &Row, heading: &str) -> Vec<usize> {
    let those = |same: &dyn Fn(&str) -> bool| -> Vec<_> {
        row.filled().filter(|(_, cell)| same(cell)).map(|(column, _)| column).collect()
    };
    let (exact, loose) = (those(&|cell| cell == heading), folded(heading));
    if exact.is_empty() && !loose.is_empty() { those(&|cell| folded(cell) == loose) } else { exact }
}

/// The index of the row that the flags or a known heading show to be the header.
fn header_index(rows: &[Row], options: &Options) -> Option<usize> {
    if options.no_header {
        return None;
    }
    if let Some(line) = options.header_line {
        return rows.iter().position(|row| row.line == line.get());
    }
    let wanted = Wanted::of(options);
    let evidence = |row: &Row| {
        let width = row.filled().count();
        if let Wanted::Heading(heading) = wanted {
            return (!headed(row, heading).is_empty()).then_some(Rank::MarkedId);
        }
        // Beside other cells, "student" may as well be a role.
        let decisive =
            |column| width == 1 || matches!(wanted, Wanted::Position(at) if at == column);
        let ranks = row.filled().filter_map(|(column, cell)| Some((column, rank(cell)?)));
        ranks.filter(|(at, rank)| *rank < Rank::Person || decisive(*at)).map(|(_, rank)| rank).min()
    };
    let candidates = rows.iter().take(SAMPLE).enumerate();
    candidates
        .filter_map(|(index, row)| Some((evidence(row)?, index)))
        .min()
        .map(|(_, index)| index)
}

pub fn header_width(rows: &[Row], options: &Options) -> usize {
    header_index(rows, options).map_or(0, |index| rows[index].filled().count())
}

pub fn find<'a>(
    rows: &'a [Row],
    options: &Options,
    notes: &mut Vec<String>,
) -> anyhow::Result<Layout<'a>> {
    ensure!(!rows.is_empty(), "the file is empty.");
    let Some(index) = header_index(rows, options) else { return headless(rows, options) };
    let (above, header, body) = (&rows[..index], &rows[index], &rows[index + 1..]);
    ensure!(!body.is_empty(), "there are no students below the header on line {}.", header.line);
    let column = match Wanted::of(options) {
        Wanted::Position(column) => column,
        Wanted::Heading(heading) => match headed(header, heading)[..] {
            [column] => column,
            [] => bail!("no column is headed {}. {}", shown(heading), offer(header)),
            _ => bail!("several columns are headed {}. {}", shown(heading), offer(header)),
        },
        Wanted::Any => choose(header, body, notes)?,
    };
    let width = header.filled().count();
    let like_a_student = |row: &&Row| {
        let id = row.cell(column);
        let one_word = id.starts_with(char::is_alphanumeric) && !id.contains(char::is_whitespace);
        one_word && row.filled().count() >= width
    };
    if let Some(row) = above.iter().find(like_a_student).filter(|_| options.header_line.is_none()) {
        bail!(
            "line {line} looks like a header, but {} above it on line {} looks like a student. Add \
             --header-line {line} to start below the header, or --no-header if all are students.",
            shown(row.cell(column)),
            row.line,
            line = header.line,
        );
    }
    if !above.is_empty() {
        notes.push(format!("Left out above the header: {}.", some_of(above.iter().map(located))));
    }
    Ok(Layout { header: Some(header), column, body })
}

/// A row in a message.
pub fn located(row: &Row) -> String {
    format!("line {} ({})", row.line, shown(row.filled().next().unwrap_or_default().1))
}

fn offer(row: &Row) -> String {
    /// Exports put the ids before the grades, of which there may be hundreds.
    const MAX_OFFERED: usize = 12;
    let columns = row.filled().take(MAX_OFFERED);
    let columns: Vec<_> = columns.map(|(at, cell)| format!("{} {}", at + 1, shown(cell))).collect();
    format!("Give --column a heading or a number. Line {} has: {}.", row.line, columns.join(", "))
}

fn choose(header: &Row, body: &[Row], notes: &mut Vec<String>) -> anyhow::Result<usize> {
    if let [(column, _)] = header.filled().collect::<Vec<_>>()[..] {
        return Ok(column);
    }
    let used: HashSet<_> = body.iter().flat_map(Row::filled).map(|(column, _)| column).collect();
    let mut candidates: Vec<_> = header
        .filled()
        .filter_map(|(column, heading)| Some((rank(heading)?, column)))
        .filter(|(rank, _)| *rank < Rank::Person)
        .filter(|(_, column)| used.contains(column))
        .collect();
    candidates.sort();
    let names =
        |those: &[(Rank, usize)]| some_of(those.iter().map(|(_, at)| shown(header.cell(*at))));
    let Some(&(best, column)) = candidates.first() else {
        bail!("no column with a heading such as \"Student ID\" holds anything. {}", offer(header));
    };
    let (equal, lesser) =
        candidates.split_at(candidates.partition_point(|(rank, _)| *rank == best));
    ensure!(equal.len() == 1, "the ids could be in any of {}. {}", names(equal), offer(header));
    if !lesser.is_empty() && best != Rank::MarkedId {
        notes.push(format!("--column chooses another, such as {}.", names(lesser)));
    }
    Ok(column)
}

fn headless<'a>(rows: &'a [Row], options: &Options) -> anyhow::Result<Layout<'a>> {
    if let Some(line) = options.header_line {
        bail!("no row starts on line {line}, which --header-line names.");
    }
    let sample = rows.iter().take(SAMPLE).rev();
    let widest = sample.max_by_key(|row| row.filled().count()).context("the file is empty.")?;
    let column = match Wanted::of(options) {
        Wanted::Position(column) => column,
        Wanted::Heading(heading) => {
            bail!("no column is headed {}. {}", shown(heading), offer(widest))
        }
        Wanted::Any => {
            let (column, _) = widest.filled().next().unwrap_or_default();
            if let Some(row) = rows.iter().find(|row| row.filled().any(|(at, _)| at != column)) {
                let row = if widest.filled().count() > 1 { widest } else { row };
                bail!(
                    "there are several columns, and no heading such as \"Student ID\". {} A plain \
                     list has one id on each line, in quotes if it holds a separator.",
                    offer(row)
                );
            }
            column
        }
    };
    if let Some(odd) = unlike_the_rest(rows, column).filter(|_| !options.no_header) {
        bail!(
            "{} on line {line} does not look like the ids below it. Add --header-line {line} if it \
             is a header or a title, or --no-header if it is a student.",
            shown(odd.cell(column)),
            line = odd.line,
        );
    }
    Ok(Layout { header: None, column, body: rows })
}

/// The last of the top rows that lack what nearly all ids have: a digit, an `@`, a single word, or
/// a start that is no capital.
fn unlike_the_rest(rows: &[Row], column: usize) -> Option<&Row> {
    /// One id in this many may be an exception.
    const EXCEPTIONS: usize = 5;
    let marks: [fn(&str) -> bool; 4] = [
        |id| id.contains(|c: char| c.is_ascii_digit()),
        |id| id.contains('@'),
        |id| !id.contains(char::is_whitespace),
        |id| !id.starts_with(char::is_uppercase),
    ];
    let top = |mark: &fn(&str) -> bool| {
        let start = rows.iter().position(|row| mark(row.cell(column)))?;
        let lacking = rows[start..].iter().filter(|row| !mark(row.cell(column))).count();
        let below = rows.len() - start;
        (start <= below && lacking * EXCEPTIONS <= below).then_some(start.checked_sub(1)?)
    };
    marks.iter().filter_map(top).max().map(|index| &rows[index])
}
