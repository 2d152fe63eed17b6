//! `rootnode cohort up`: from a roster to a file of links. Everything that can be refused is
//! checked before the first change.

use std::{collections::HashSet, path::PathBuf};

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ends::{self, Ends},
    links,
    progress::Waiting,
};
use crate::{
    Context,
    exit::Exit,
    roster,
    screen::time,
    terminal::{confirm, count, note, some_of, while_spinning},
};

#[derive(clap::Args)]
#[group(id = "up")]
pub struct Options {
    /// Letters, digits, dots, _ and -.
    name: String,
    /// A CSV export or a list with one id on each line. - is standard input.
    #[arg(long, value_name = "FILE")]
    roster: PathBuf,
    /// The default is the cohort's own, or else the server's default template.
    #[arg(long)]
    template: Option<String>,
    /// When every lab is destroyed, and until when none is reaped: 8h, 17:00, "2027-03-05 17:00",
    /// or never.
    #[arg(long, value_name = "WHEN", value_parser = ends::parse)]
    ends: Option<Ends>,
    /// Where the links go. The default is NAME-links.csv.
    #[arg(long, short = 'o', alias = "output", value_name = "FILE")]
    links: Option<PathBuf>,
    /// Destroy the labs of students who are no longer on the roster.
    #[arg(long)]
    destroy_removed: bool,
    /// Say what would happen and whether it fits, and change nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten, next_help_heading = "Reading the roster")]
    reading: roster::Options,
}

/// The server's answer to a dry run.
#[derive(Deserialize)]
struct Plan {
    template: String,
    create: usize,
    keep: usize,
    remove: Vec<String>,
    conflicts: Vec<String>,
    room: usize,
}

impl Options {
    pub fn run(self, Context { client, screen, yes }: &Context) -> anyhow::Result<()> {
        let roster = roster::read(&self.roster, &self.reading)?;
        roster.notes.iter().for_each(note);
        let (path, body) = (super::path(&self.name), self.body(&roster.ids));
        let mut answer =
            client.call(Method::PUT, &format!("{path}?dry_run=true")).body(&body).json()?;
        let plan = Plan::deserialize(&answer)?;
        if !self.reading.as_is {
            refuse_lost_zeros(&plan.remove, &roster.ids)?;
        }
        if self.dry_run {
            answer["student_ids"] = roster.ids.into();
            screen.show(&answer, |_| self.describe(&plan))?;
            return plan.verdict();
        }

        let file = self.links.clone().unwrap_or_else(|| format!("{}-links.csv", self.name).into());
        if file.as_os_str() == "-" {
            let message = "--links takes a file. `rootnode cohort links NAME` prints them.";
            return Err(Exit::BadInput.because(message));
        }
        links::check_destination(&file)?;
        note(self.describe(&plan));
        if self.destroy_removed && !plan.remove.is_empty() && !yes {
            confirm(&format!(
                "This destroys the labs of {}.",
                count(plan.remove.len(), "student")
            ))?;
        }
        let cohort =
            while_spinning("Asking", || client.call(Method::PUT, &path).body(&body).json())?;
        // A link is known before its lab is ready, so an interrupted wait still leaves the file.
        links::write(&cohort, &file)?;
        let cohort = self.waiting.settle(client, cohort)?;
        note(links::write(&cohort, &file)?);
        self.waiting.report(screen, &cohort)
    }

    fn body(&self, ids: &[String]) -> Value {
        let mut body = json!({ "student_ids": ids, "destroy_removed": self.destroy_removed });
        if let Some(template) = &self.template {
            body["template"] = json!(template);
        }
        if let Some(ends) = &self.ends {
            body["ends_at"] = json!(ends);
        }
        body
    }

    fn describe(&self, plan: &Plan) -> String {
        let Plan { template, create, keep, remove, conflicts, room } = plan;
        let create = count(*create, &format!("{template} lab"));
        let mut lines = vec![format!("{create} to create, {keep} to keep, and room for {room}.")];
        if !remove.is_empty() {
            let fate = if self.destroy_removed { "are destroyed" } else { "stay" };
            lines.push(format!("No longer listed, and their labs {fate}: {}.", some_of(remove)));
        }
        if !conflicts.is_empty() {
            let students = some_of(conflicts);
            lines.push(format!("Already in another cohort or template: {students}."));
        }
        if let Some(Ends(Some(end))) = &self.ends {
            lines.push(format!("Every lab ends at {}.", time(&json!(end))));
        }
        lines.join("\n")
    }
}

impl Plan {
    fn verdict(&self) -> anyhow::Result<()> {
        if self.create > self.room {
            return Err(Exit::NoRoom.because(format!(
                "{} would get no lab. Add a host, or lower the template's reserve_memory_mb.",
                count(self.create - self.room, "student")
            )));
        }
        if !self.conflicts.is_empty() {
            return Err(Exit::Conflict.because(format!(
                "{} cannot join until the environment that they have is destroyed.",
                count(self.conflicts.len(), "student")
            )));
        }
        Ok(())
    }
}

/// `7` alone is a good id. Only the cohort shows that it was `007` before a spreadsheet saved it.
fn refuse_lost_zeros(leaving: &[String], listed: &[String]) -> anyhow::Result<()> {
    let listed: HashSet<_> = listed.iter().map(String::as_str).collect();
    let shortened = |id: &&String| {
        id.bytes().all(|byte| byte.is_ascii_digit()) && listed.contains(id.trim_start_matches('0'))
    };
    match leaving.iter().find(shortened) {
        None => Ok(()),
        Some(id) => Err(Exit::BadInput.because(format!(
            "The cohort has {id:?}, and the roster has {:?} in its place: a spreadsheet has dropped \
             the leading zeros. Export the roster again, or add --as-is if that is another student.",
            id.trim_start_matches('0')
        ))),
    }
}
