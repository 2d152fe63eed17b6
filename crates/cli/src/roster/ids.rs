//! Takes the ids out of their column. It leaves out the rows that are known not to be students,
//! and refuses an id that is missing, damaged or more than the API takes.

use std::collections::{HashMap, hash_map::Entry};

use anyhow::{bail, ensure};

use super::{
    headings::{self, Rank},
    layout::{Layout, located},
    rows::{Row, shown},
};
use crate::{
    spreadsheet::{is_formula, unmarked},
    terminal::some_of,
};

/// The API's limits, checked here so that the message has the line.
const MAX_STUDENTS: usize = 10_000;
const MAX_ID_BYTES: usize = 256;
const AS_IS: &str = "or add --as-is if it is an id";

struct Student {
    line: u64,
    id: String,
    /// It is known to be an id, whatever it looks like.
    literal: bool,
}

/// At least one.
pub fn collect(
    layout: &Layout,
    as_is: bool,
    notes: &mut Vec<String>,
) -> anyhow::Result<Vec<String>> {
    let students = students(layout, as_is, notes)?;
    ensure!(!students.is_empty(), "there are no students in {}.", layout.describe());
    check_prose(&students, layout, notes)?;

    let (mut ids, mut first_lines, mut repeats) = (Vec::new(), HashMap::new(), Vec::new());
    let (mut spellings, mut lookalikes) = (HashMap::new(), Vec::new());
    for Student { line, id, .. } in &students {
        match first_lines.entry(id) {
            Entry::Occupied(first) => {
                repeats.push(format!("{} (lines {} and {line})", shown(id), first.get()));
            }
            Entry::Vacant(first) => {
                first.insert(line);
                ids.push(id.clone());
                let other = spellings.insert(id.to_lowercase(), id);
                lookalikes.extend(other.map(|other| format!("{} and {}", shown(other), shown(id))));
            }
        }
        ensure!(ids.len() <= MAX_STUDENTS, "a cohort has at most {MAX_STUDENTS} students.");
    }
    if !repeats.is_empty() {
        notes.push(format!("Listed again, and counted once: {}.", some_of(repeats)));
    }
    if !lookalikes.is_empty() {
        notes.push(format!("Alike but for case, and counted apart: {}.", some_of(lookalikes)));
    }
    Ok(ids)
}

fn students(layout: &Layout, as_is: bool, notes: &mut Vec<String>) -> anyhow::Result<Vec<Student>> {
    let Layout { header, column, body } = *layout;
    let ours =
        header.and_then(|header| headings::rank(header.cell(column))) == Some(Rank::MarkedId);
    let width = header.map_or(usize::MAX, |header| header.cells.len());
    let headings = header.map(|header| Vec::from_iter(header.filled()));
    let (mut students, mut left_out, mut blank, mut unwrapped) = (vec![], vec![], vec![], vec![]);
    for row in body {
        let (line, cell) = (row.line, row.cell(column));
        let student = if let Some(id) = row.cells.get(column).filter(|_| ours).and_then(unmarked) {
            Student { line, id, literal: true }
        } else if (cell.is_empty() || !as_is) && is_no_student(row, column, headings.as_deref()) {
            left_out.push(row);
            continue;
        } else if let Some(id) = unwrap(cell).filter(|_| !as_is) {
            unwrapped.push(format!("{} as {}", shown(cell), shown(&id)));
            Student { line, id, literal: true }
        } else {
            Student { line, id: cell.into(), literal: as_is }
        };
        ensure!(
            row.filled().all(|(at, _)| at < width),
            "line {line} has more cells than the header, so its columns may have slipped. Put \
             quotes around a cell that holds the separator."
        );
        if student.id.trim().is_empty() {
            blank.push(row);
        } else if let Some(flaw) = flaw(&student) {
            bail!("line {line}: {} {flaw}.", shown(&student.id));
        } else {
            students.push(student);
        }
    }
    ensure!(
        blank.is_empty(),
        "there is no id on {}, in {}. Fill it in, delete the row, or choose another --column.",
        some_of(blank.into_iter().map(located)),
        layout.describe()
    );
    if !left_out.is_empty() {
        notes.push(format!(
            "Left out as no student: {}.",
            some_of(left_out.into_iter().map(located))
        ));
    }
    if !unwrapped.is_empty() {
        notes.push(format!("Read {}.", some_of(unwrapped)));
    }
    Ok(students)
}

/// Words among ids that have no spaces may be a remark. Alone on the last row, they likely are.
fn check_prose(
    students: &[Student],
    layout: &Layout,
    notes: &mut Vec<String>,
) -> anyhow::Result<()> {
    let spaced = |student: &&Student| student.id.contains(char::is_whitespace);
    let odd: Vec<_> = students.iter().filter(spaced).filter(|student| !student.literal).collect();
    let (Some(Student { line, id, .. }), true) = (odd.last(), odd.len() * 2 <= students.len())
    else {
        return Ok(());
    };
    let last = students.last().is_some_and(|last| last.line == *line);
    let alone = layout.body.iter().any(|row| row.line == *line && row.filled().count() == 1);
    ensure!(
        !(last && alone && !is_formula(id)),
        "line {line}: {} looks like a remark below the list. Delete it, {AS_IS}.",
        shown(id)
    );
    let odd = odd.iter().map(|student| format!("line {} ({})", student.line, shown(&student.id)));
    notes.push(format!(
        "Taken as ids, though unlike the others they have spaces: {}.",
        some_of(odd)
    ));
    Ok(())
}

fn is_no_student(row: &Row, column: usize, header: Option<&[(usize, &str)]>) -> bool {
    let (id, (_, first)) = (row.cell(column), row.filled().next().unwrap_or_default());
    let header_again = header.is_some_and(|header| row.filled().eq(header.iter().copied()));
    let rule = row.filled().all(|(_, cell)| cell.chars().all(|c| "-=_:+|`~*. ".contains(c)));
    let label = headings::is_total(first) || (id.is_empty() && headings::is_gradebook_label(first));
    header_again || rule || label || first.starts_with("# ") || headings::is_test_student(first)
}

/// The text inside `="007"` or `'007`, which exports write to keep it from a spreadsheet, or inside
/// quotes that follow a space.
fn unwrap(cell: &str) -> Option<String> {
    let quoted = cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"');
    let quoted = quoted.and_then(|rest| rest.strip_suffix('"')).filter(|text| !text.contains('"'));
    let needs_mark = |text: &String| is_digits(text) || text.split(';').any(is_formula);
    quoted.map(Into::into).or_else(|| unmarked(cell).filter(needs_mark))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn flaw(Student { id, literal, .. }: &Student) -> Option<String> {
    if id.len() > MAX_ID_BYTES {
        Some(format!("is longer than {MAX_ID_BYTES} bytes"))
    } else if id.contains(char::is_control) {
        Some("holds a line break or another control character".into())
    } else if id.contains(char::REPLACEMENT_CHARACTER) {
        Some("is not UTF-8. Save the file as \"CSV UTF-8\"".into())
    } else {
        let damage = damage(id).filter(|_| !literal)?;
        Some(format!(
            "looks like {damage}. Export the roster again with the column formatted as text, {AS_IS}"
        ))
    }
}

/// What a spreadsheet has made of an id.
fn damage(id: &str) -> Option<&'static str> {
    const ERRORS: [&str; 7] = ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"];
    let decimal = |text: &str| text.splitn(2, ['.', ',']).all(is_digits);
    let scientific = id.split_once(['E', 'e']).is_some_and(|(mantissa, exponent)| {
        decimal(mantissa) && exponent.strip_prefix('+').is_some_and(is_digits)
    });
    let zero_decimals = id.rsplit_once(['.', ',']).is_some_and(|(whole, decimals)| {
        is_digits(&whole.replace([',', '.'], "")) && matches!(decimals, "0" | "00")
    });
    let mut groups = id.split([',', '.', '\'', ' ', '\u{a0}', '\u{202f}']);
    let grouped = !is_digits(id)
        && groups
            .next()
            .is_some_and(|top| is_digits(top) && top.len() <= 3 && !top.starts_with('0'))
        && groups.all(|group| is_digits(group) && group.len() == 3);
    if scientific {
        Some("a long number that a spreadsheet has rounded")
    } else if zero_decimals || grouped {
        Some("an id that a spreadsheet has formatted as a number")
    } else if ERRORS.contains(&id) || id.bytes().all(|byte| byte == b'#') {
        Some("a spreadsheet's error value")
    } else {
        None
    }
}
