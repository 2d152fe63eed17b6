//! The CSV of a cohort's links.
//!
//! A program wants each id as it is, and a spreadsheet turns `007` into 7. So the id is there twice:
//! plain in `student_id`, and marked as text in the last column, which the roster reader prefers.

use std::{
    fs::File,
    io::{IsTerminal, Read},
    path::Path,
};

use rootnode_api::{Cohort, ErrorCode, Member, MemberState};
use serde::Serialize;
use uuid::Uuid;

use crate::{
    cells::text,
    exit::Exit,
    printable::printable,
    private_file,
    screen::Screen,
    spreadsheet::{ID_AS_TEXT, inert, marked},
    terminal::{count, note},
};

const HEADER: [&str; 6] = ["student_id", "url", "state", "code", "environment_id", ID_AS_TEXT];
/// Enough of a file to hold the header.
const HEADER_BYTES: u64 = 128;

#[derive(Serialize)]
struct Link<'a> {
    student_id: &'a str,
    url: Option<&'a str>,
    state: MemberState,
    code: Option<ErrorCode>,
    environment_id: Option<Uuid>,
}

impl<'a> Link<'a> {
    fn of(student: &'a Member) -> Self {
        let environment = student.environment.as_ref();
        let over = matches!(student.state, MemberState::Ending | MemberState::Ended);
        Self {
            student_id: &student.student_id,
            url: environment.filter(|_| !over).and_then(|environment| environment.url.0.as_deref()),
            state: student.state,
            code: student.code,
            environment_id: environment.map(|environment| environment.environment_id),
        }
    }
}

fn links(cohort: &Cohort) -> Vec<Link<'_>> {
    cohort.students.iter().flatten().map(Link::of).collect()
}

fn csv(links: &[Link<'_>]) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(HEADER)?;
    for Link { student_id, url, state, code, environment_id } in links {
        let cells = [
            student_id.to_string(),
            text(url),
            state.to_string(),
            text(code),
            text(environment_id),
        ];
        writer.write_record(cells.iter().map(|cell| inert(cell)).chain([marked(student_id)]))?;
    }
    let csv = String::from_utf8(writer.into_inner()?)?;
    // Excel needs the mark to read UTF-8. Other programs trip over it, so ASCII goes without.
    Ok(if csv.is_ascii() { csv } else { format!("\u{feff}{csv}") })
}

/// Only an earlier links file is replaced, so that a slip cannot cost a roster.
pub fn check_destination(file: &Path) -> anyhow::Result<()> {
    private_file::check(file)?;
    if !file.exists() {
        return Ok(());
    }
    let mut start = Vec::new();
    let read = File::open(file).and_then(|old| old.take(HEADER_BYTES).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let header = start.trim_start_matches('\u{feff}').lines().next();
    if read.is_ok() && header.is_none_or(|header| header == HEADER.join(",")) {
        return Ok(());
    }
    Err(Exit::BadInput.because(format!(
        "{} is not a links file as rootnode writes it, so it is not replaced. Name another file.",
        file.display()
    )))
}

/// Returns a sentence that says what is in the file.
pub fn write(cohort: &Cohort, file: &Path) -> anyhow::Result<String> {
    let links = links(cohort);
    private_file::write(file, csv(&links)?.as_bytes())?;
    let usable = links.iter().filter(|link| link.url.is_some()).count();
    let summary = format!("Wrote {} to {}.", count(usable, "link"), file.display());
    if links.iter().any(|link| link.state == MemberState::Ready && link.url.is_none()) {
        return Ok(summary + " The server makes links only when it has a --gateway-url.");
    }
    Ok(summary)
}

pub fn show(screen: &Screen, cohort: &Cohort, output: Option<&Path>) -> anyhow::Result<()> {
    let file = output.filter(|file| *file != Path::new("-"));
    if let Some(file) = file {
        check_destination(file)?;
        note(write(cohort, file)?);
    }
    if screen.json {
        screen.show(&links(cohort), |_| String::new())
    } else if file.is_none() {
        let csv = csv(&links(cohort))?;
        screen.write(if std::io::stdout().is_terminal() { printable(&csv) } else { csv }.as_bytes())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{roster, spreadsheet::is_formula};

    fn file(ids: &[String]) -> String {
        let link = |student_id| Link {
            student_id,
            url: None,
            state: MemberState::Ready,
            code: None,
            environment_id: None,
        };
        let links: Vec<_> = ids.iter().map(String::as_str).map(link).collect();
        csv(&links).unwrap()
    }

    fn read_back(file: &str) -> Vec<String> {
        roster::parse(file.as_bytes(), &roster::Options::default()).unwrap().ids
    }

    #[test]
    fn leading_zeros_outlive_a_spreadsheet_that_takes_ids_for_numbers() {
        let ids = ["007".to_owned(), "123456789012".to_owned()];
        let saved = file(&ids).replace("\n007,", "\n7,").replace("\n123456789012,", "\n1.23E+11,");
        assert!(saved.contains("\n7,") && saved.contains("E+11"));
        assert_eq!(read_back(&saved), ids);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn no_cell_is_a_formula_and_the_file_reads_back_as_its_roster(
            ids in prop::collection::btree_set(
                "[-=+@';,|\" #0a＝]{0,5}[0a=é]|[ -~]{0,8}[!-~] ?|Total|student_id|1\\.2E\\+11", 1..8,
            ),
        ) {
            let ids = Vec::from_iter(ids);
            let file = file(&ids);
            for delimiter in [b',', b';'] {
                let mut reader = csv::ReaderBuilder::new();
                let reader = reader.delimiter(delimiter).flexible(true).from_reader(file.as_bytes());
                for record in reader.into_records() {
                    prop_assert!(!record.unwrap().iter().any(is_formula), "{file}");
                }
            }
            prop_assert_eq!(read_back(&file), ids);
        }
    }
}
