//! Rosters as they are really saved: each gives its ids, or a message that names the cause.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const IDS: [&str; 2] = ["007", "0420"];
const CANVAS: &str = "Student,ID,SIS User ID,SIS Login ID,Section,Lab 1 (77)
,,,,,Manual Posting
    Points Possible,,,,,10.00
\"1, Student\",11,007,s1,A,9.00
\"2, Student\",12,0420,s2,A,
\"Student, Test\",13,,5f1c,A,
";

fn options(flags: &[&str]) -> Options {
    #[derive(clap::Parser)]
    struct Flags {
        #[command(flatten)]
        options: Options,
    }
    <Flags as clap::Parser>::parse_from(["test"].iter().chain(flags)).options
}

#[track_caller]
fn read(text: impl AsRef<[u8]>, flags: &[&str]) -> Roster {
    let text = text.as_ref();
    parse(text, &options(flags))
        .unwrap_or_else(|error| panic!("{:?}: {error}", String::from_utf8_lossy(text)))
}

#[track_caller]
fn refused(text: impl AsRef<[u8]>, flags: &[&str], cause: &str) {
    let message = parse(text.as_ref(), &options(flags)).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn exports_of_learning_platforms_give_their_students() {
    let canvas = read(CANVAS, &["--column", "sis user id"]);
    assert_eq!(canvas.ids, IDS);
    assert!(canvas.notes[1].contains("line 3 (\"Points Possible\")"), "{canvas:?}");
    assert_eq!(read(CANVAS, &["--column", "2"]).ids, ["11", "12"]);
    refused(CANVAS, &[], "any of \"ID\", \"SIS User ID\", \"SIS Login ID\"");

    let moodle = "\"First name\",\"Last name\",\"ID number\",Institution,\"Email address\"\n\
                  Student,1,007,,s1@example.edu\nStudent,2,0420,,s2@example.edu\n";
    assert_eq!(read(moodle, &[]).ids, IDS);
    assert!(read(moodle, &[]).notes[1].contains("Email address"));

    let blackboard = "\u{feff}\"Last Name\"\t\"Username\"\t\"Student ID\"\r\n\
                      \"1\"\t\"007\"\t\"\"\r\n\"2\"\t\"0420\"\t\"\"\r\n";
    let utf16: Vec<u8> = blackboard.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16, &[]).ids, IDS);

    let classroom = "Last Name,First Name,Email Address,Lab 1\nDate,,,1-Mar-27\nPoints,,,100\n\
                     Class average,,,90\n1,Student,s1@example.edu,90\n";
    assert_eq!(read(classroom, &[]).ids, ["s1@example.edu"]);
}

#[test]
fn lists_and_sheets_give_the_same_ids_however_they_are_saved() {
    for text in [
        "007\n0420",
        "\n 007\u{a0}\r\r\u{200b}0420 \r\u{1a}",
        "007,,\n,,\n0420,,\n",
        ",007\n,0420\n",
        "Students\n007\n0420\n",
        "Monday class, room 2\n\nID\n007\n0420\n",
        "name;Student-ID\n1, Student;007\n2, Student;0420\n",
        "sep=:\nname:id\na:007\nb:0420\n",
        "name, id\na, \"007\"\nb, \"0420\"\n",
        "id,note\n=\"007\",\"two\nlines, \"\"quoted\"\"\"\n'0420\n",
        "id,mark\n007,1\nid,mark\n0420,2\n007,3\n# checked twice\nTotal,6\n",
        "```csv\nid\n007\n0420\n```\n",
        "| id | name |\n|---|---|\n| 007 | a |\n| 0420 | b |\n",
    ] {
        assert_eq!(read(text, &[]).ids, IDS, "{text:?}");
    }
    assert_eq!(read(b"name,id\nStudent \xe9,007\nStudent \xfc,0420\n", &[]).ids, IDS);
}

#[test]
fn ids_are_opaque() {
    let ids = ["007", "7", "sso|12", "=1+1", "'t1", "Student 1", "学生1", "1e5", "1.10", "#12"];
    assert_eq!(read(ids.join("\n"), &[]).ids, ids);
}

#[test]
fn a_first_line_is_never_taken_or_dropped_in_silence() {
    for text in ["Matrikel\n007\n0420\n", "Class 7b\n007\n0420\n"] {
        refused(text, &[], "--header-line 1");
        assert_eq!(read(text, &["--header-line", "1"]).ids, IDS);
        assert_eq!(read(text, &["--no-header"]).ids.len(), 3);
    }
    refused("Nr,Matrikel\n1,007\n2,0420\n", &["--column", "2"], "--header-line 1");
    assert_eq!(read("Nr,Matrikel\n1,007\n2,0420\n", &["--column", "Matrikel"]).ids, IDS);
    assert_eq!(read("007,student\n0420,student\n", &["--column", "1"]).ids, IDS);
    refused("red\ngreen\nuser\nblue\n", &[], "\"red\" above it on line 1");
    assert_eq!(read("red\nuser\n", &["--no-header"]).ids, ["red", "user"]);
    assert!(read("red\ngreen\n", &[]).notes[0].ends_with("no header. The first is \"red\"."));
    assert!(read("user\ngreen\n", &[]).notes[0].contains("headed \"user\" on line 1"));
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line_and_cause() {
    for (text, cause) in [
        ("", "empty"),
        ("id,name\n", "no students"),
        ("007,a\n0420,b\n", "--column"),
        ("007,0420,0500", "one id on each line"),
        ("id\r\n\r\n007\r\n1.23E+11\r\n", "line 4: \"1.23E+11\" looks like a long number"),
        ("id;name\n1,23457E+11;a\n", "rounded"),
        ("id\n420.0\n", "formatted as a number"),
        ("id\n\"1,234,567\"\n", "formatted as a number"),
        ("id\n#N/A\n", "error value"),
        ("name,id\na,007\nb,\n", "no id on line 3"),
        ("name,id\n1, Student,007\n", "line 2 has more cells"),
        ("id,name\n007,\"a\n0420,b\n", "line 2 opens a quote"),
        ("id,name\n007,\"a\n0420,\"b\n0500,c\n", "line 2 opens a quote"),
        ("id,name\n007,a\n0420,b\nExported on Monday\n", "line 4"),
        ("id\na\x1bb\n", "control character"),
        ("PK\x03\x04\x14\0", "workbook"),
    ] {
        refused(text, &[], cause);
    }
    refused(b"id\ns\xe9\n", &[], "line 2: \"s\u{fffd}\" is not UTF-8");
    refused("id,name\n007,a\n", &["--column", "login"], "1 \"id\", 2 \"name\"");
    refused("id,id\n007,a\n", &["--column", "id"], "several columns");
    refused("id\n007\n", &["--header-line", "9"], "line 9");
    assert_eq!(read("id\n1E+5\nTotal\n'7\n", &["--as-is"]).ids, ["1E+5", "Total", "'7"]);
}

#[test]
fn limits_are_exact() {
    let list = |students: usize| (0..students).map(|n| format!("{n:05}\n")).collect::<String>();
    assert_eq!(read(list(10_000), &[]).ids.len(), 10_000);
    refused(list(10_001), &[], "at most 10000 students");
    assert_eq!(read("x".repeat(256), &[]).ids.len(), 1);
    refused("x".repeat(257), &[], "longer than 256 bytes");
    refused("1\n".repeat(100_001), &[], "at most 100000 rows");
    refused(",".repeat(16_384), &[], "more than 16384 columns");
    refused(vec![b'a'; MAX_BYTES + 1], &[], "16 MiB");
}

#[test]
fn a_vast_header_is_not_read_again_for_each_row() {
    let header = format!("id{}{}\n", " ".repeat(1 << 20), ",email".repeat(16_000));
    let rows = "007\n".repeat(40_000);
    assert_eq!(read(format!("{rows}{header}{rows}"), &["--header-line", "40001"]).ids, ["007"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn a_sheet_gives_its_ids_in_every_dialect(
        students in prop::collection::btree_map("0{0,3}[1-9][0-9]{0,15}|[a-zé]{1,4}[-_.@,;][a-z]{1,4}", "[a-z,;\t\"\n ]{0,9}", 1..9),
        heading in "(?i-u)student[ _]?id|username",
        (delimiter, column) in (prop::sample::select(&b",;\t"[..]), 0..3usize),
        (title, stated, gaps, crlf, quoted) in any::<(bool, bool, bool, bool, bool)>(),
        encoding in 0..4,
    ) {
        let mut writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .flexible(true)
            .terminator(if crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') })
            .quote_style(if quoted { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary })
            .from_writer(if stated { [b"sep=", &[delimiter][..], b"\n"].concat() } else { vec![] });
        if title {
            writer.write_record(["Class list; spring, 2027"]).unwrap();
        }
        let rows = students.iter().map(|(id, note)| [&id[..], note, "1,5"]);
        for mut row in [[&heading[..], "Note", "Mark"]].into_iter().chain(rows) {
            row.rotate_right(column);
            writer.write_record(row).unwrap();
            if gaps {
                writer.write_record(["", "", ""]).unwrap();
            }
        }
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let marked = format!("\u{feff}{text}");
        let bytes = match encoding {
            0 => text.into_bytes(),
            1 => marked.into_bytes(),
            2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        prop_assert_eq!(read(bytes, &[]).ids, Vec::from_iter(students.into_keys()));
    }

    #[test]
    fn every_line_of_a_list_is_a_student_or_is_told_of(
        lines in prop::collection::vec("[a-z0-9]{1,3}|id|user|Total|A title|# note|---", 1..6),
    ) {
        if let Ok(Roster { ids, notes }) = parse(lines.join("\n").as_bytes(), &Options::default()) {
            for line in &lines {
                prop_assert!(ids.contains(line) || notes.concat().contains(&shown(line)), "{line}");
            }
        }
    }

    #[test]
    fn a_damaged_file_is_refused_or_gives_ids_that_the_api_takes(
        at in 0..CANVAS.len(), cut in 0..40usize, insert in prop::collection::vec(any::<u8>(), 0..4),
        column in prop::option::of("[0-9]|ID|Student"),
    ) {
        let (start, rest) = CANVAS.as_bytes().split_at(at);
        let bytes = [start, &insert, rest.get(cut..).unwrap_or_default()].concat();
        if let Ok(roster) = parse(&bytes, &Options { column, ..Options::default() }) {
            for id in roster.ids {
                prop_assert!(!id.trim().is_empty() && !id.contains(char::is_control));
            }
        }
    }
}
