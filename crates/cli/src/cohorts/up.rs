//! `rootnode cohort up`: from a roster to a file of links. Everything that can be refused is
//! checked before the first change.

use std::{collections::HashSet, path::PathBuf};

use http::Method;
use rootnode_api::{Cohort, Forecast, StateCohort, StateOptions, Text};
use serde::Serialize;

use super::{
    ends::{self, Ends},
    links,
    progress::{Waiting, path},
};
use crate::{
    cells::time,
    client::with_query,
    context::Context,
    exit::Exit,
    fetched::Fetched,
    roster,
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

/// What `--dry-run --json` prints.
#[derive(Serialize)]
struct DryRun<'a> {
    #[serde(flatten)]
    forecast: &'a Fetched<Forecast>,
    student_ids: &'a [String],
}

impl Options {
    pub fn run(self, Context { client, screen, yes }: &Context) -> anyhow::Result<()> {
        let roster = roster::read(&self.roster, &self.reading)?;
        roster.notes.iter().for_each(note);
        let (path, body) = (path(&self.name), self.body(&roster.ids));
        let dry_run = with_query(&path, &StateOptions { dry_run: Some(true) });
        let plan = client.call(Method::PUT, &dry_run).body(&body).json::<Forecast>()?;
        if !self.reading.as_is {
            refuse_lost_zeros(&plan.remove, &roster.ids)?;
        }
        if self.dry_run {
            let answer = DryRun { forecast: &plan, student_ids: &roster.ids };
            screen.show(&answer, |_| self.describe(&plan))?;
            return verdict(&plan);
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
        let cohort = while_spinning("Asking", || {
            client.call(Method::PUT, &path).body(&body).json::<Cohort>()
        })?;
        // A link is known before its lab is ready, so an interrupted wait still leaves the file.
        links::write(&cohort, &file)?;
        let cohort = self.waiting.settle(client, cohort)?;
        note(links::write(&cohort, &file)?);
        self.waiting.report(screen, &cohort)
    }

    fn body(&self, ids: &[String]) -> StateCohort {
        StateCohort {
            student_ids: ids.iter().cloned().map(Text).collect(),
            template: self.template.clone().map(Text),
            ends_at: self.ends.as_ref().map(|ends| ends.0),
            destroy_removed: self.destroy_removed,
        }
    }

    fn describe(&self, plan: &Forecast) -> String {
        let Forecast { template, create, keep, remove, conflicts, room } = plan;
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
            lines.push(format!("Every lab ends at {}.", time(*end)));
        }
        lines.join("\n")
    }
}

fn verdict(plan: &Forecast) -> anyhow::Result<()> {
    if plan.create > plan.room {
        return Err(Exit::NoRoom.because(format!(
            "{} would get no lab. Add a host, or lower the template's reserve_memory_mb.",
            count(plan.create - plan.room, "student")
        )));
    }
    if !plan.conflicts.is_empty() {
        return Err(Exit::Conflict.because(format!(
            "{} cannot join until the environment that they have is destroyed.",
            count(plan.conflicts.len(), "student")
        )));
    }
    Ok(())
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
