//! A doctor command's frame: its common flags, the table or JSON, and the exit status.

use std::{io::Write, process::ExitCode};

use crate::{Check, Status};

#[derive(clap::Args)]
pub struct Options {
    /// Print the results as a JSON array, and nothing else.
    #[arg(long)]
    json: bool,
    /// How many labs one host is meant to run at once. Limits are judged against it.
    #[arg(long, env = "ROOTNODE_PLANNED_LABS", default_value_t = Self::PLANNED_LABS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(Self::MAX_PLANNED_LABS)))]
    pub planned_labs: u32,
}

impl Options {
    /// One class.
    pub const PLANNED_LABS: u32 = 30;
    /// As many as the default subnet pool holds, and far more than one kernel runs.
    pub const MAX_PLANNED_LABS: u32 = 8192;

    /// Runs the checks and prints them. Succeeds only if they all ran and none failed.
    pub fn report(&self, checks: impl Future<Output = anyhow::Result<Vec<Check>>>) -> ExitCode {
        let mut sound = false;
        rootnode_service::run(async {
            let checks = checks.await?;
            let text =
                if self.json { serde_json::to_string_pretty(&checks)? } else { table(&checks) };
            writeln!(std::io::stdout(), "{text}")?;
            sound = checks.iter().all(|check| check.status != Status::Fail);
            Ok(())
        });
        if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

/// The fixes come after the rows and start at the margin, so that they can be copied whole.
pub fn table(checks: &[Check]) -> String {
    let width = checks.iter().map(|check| check.id.len()).max().unwrap_or_default();
    let mut lines = Vec::new();
    for Check { id, status, detail, .. } in checks {
        let status = match status {
            Status::Pass => "pass",
            Status::Warn => "WARN",
            Status::Fail => "FAIL",
        };
        let detail = detail.replace('\n', &format!("\n      {:width$}  ", ""));
        lines.push(format!("{status}  {id:width$}  {detail}"));
    }
    for Check { id, fix, .. } in checks {
        lines.extend(fix.iter().map(|fix| format!("\n# To fix {id}:\n{fix}")));
    }
    let [passed, warned, failed] = [Status::Pass, Status::Warn, Status::Fail]
        .map(|status| checks.iter().filter(|check| check.status == status).count());
    lines.push(format!("\n{passed} passed, {warned} warned, {failed} failed"));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_line_up_and_fixes_start_at_the_margin() {
        let checks = [Check::pass("a", "fine"), Check::fail("long", "one\ntwo", "mend it")];
        let expected = "pass  a     fine\nFAIL  long  one\n            two\n\n\
                        # To fix long:\nmend it\n\n1 passed, 0 warned, 1 failed";
        assert_eq!(table(&checks), expected);
    }
}
