//! An instructor's shell on one machine, with `rootnode` on its PATH and a directory of its own.

use std::{fs, path::PathBuf};

use rootnode_doctor::quote;
use rootnode_tests::world::{KEY, Machine};
use serde_json::Value;

pub struct Desk<'a> {
    machine: &'a Machine,
    pub dir: PathBuf,
}

#[derive(Debug)]
pub struct Printed {
    pub out: String,
    pub err: String,
}

impl<'a> Desk<'a> {
    pub fn at(machine: &'a Machine) -> Self {
        let dir = machine.dir.join("desk");
        fs::create_dir_all(&dir).unwrap();
        Self { machine, dir }
    }

    /// Runs a script with no terminal, and checks its exit code.
    #[track_caller]
    pub fn exits(&self, code: u8, script: &str) -> Printed {
        let status = self.machine.sh(&format!(
            "export PATH=/run/bin:$PATH USER=teacher ROOTNODE_URL=http://127.0.0.1:7080 ROOTNODE_KEY={KEY}
             cd {}; status=0; bash -euo pipefail -c {} >../out 2>../err || status=$?; echo $status",
            quote(&self.dir),
            // Unlike `quote`, this keeps line breaks.
            format_args!("'{}'", script.replace('\'', r"'\''")),
        ));
        let printed = Printed { out: self.read("../out"), err: self.read("../err") };
        assert_eq!(status, code.to_string(), "{script}\n{}{}", printed.out, printed.err);
        printed
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.exits(0, script).out
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.sh(&format!("rootnode --json {arguments}"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, code: u8, script: &str, cause: &str) {
        let Printed { err, .. } = self.exits(code, script);
        assert!(err.contains(cause), "{script}\n{err}");
    }

    /// Runs a command at a terminal, types a line, and returns all that the terminal got.
    #[track_caller]
    pub fn types(&self, code: u8, command: &str, line: &str) -> String {
        let script = format!("echo {line} | TERM=xterm script -qec {} /dev/null", quote(command));
        self.exits(code, &script).out
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::write(self.dir.join(file), content).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap()
    }
}

/// The words of the line of a table that starts with `first`.
#[track_caller]
pub fn row<'a>(table: &'a str, first: &str) -> Vec<&'a str> {
    let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|row| row.first() == Some(&first)).unwrap_or_else(|| panic!("no {first} in\n{table}"))
}
