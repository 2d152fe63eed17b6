//! `rootnode cohort`: a whole class at once.

mod ends;
mod links;
mod progress;
mod up;

use std::{path::PathBuf, time::Duration};

use http::Method;
use serde_json::json;

use self::progress::{Waiting, overview, tally};
use crate::{
    Context,
    client::{escaped, with_query},
    environments::extension,
    screen::{self, Column, View, brief, items, text, time},
    terminal::{confirm, count},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give everyone on a roster a lab, and write their links to a file. Safe to repeat.
    Up(up::Options),
    /// List cohorts.
    #[command(alias = "ls")]
    List(View),
    /// Show each student's state.
    #[command(alias = "show")]
    Status {
        name: String,
        #[command(flatten)]
        view: View,
    },
    /// Print the links as CSV.
    Links {
        name: String,
        /// Write them to a file that only you can read.
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Try again for the students whose labs failed or were refused.
    Retry {
        name: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Give everyone a fresh lab. Links and kept work stay.
    Reset {
        name: String,
        /// Delete everyone's kept work too.
        #[arg(long)]
        clean: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Keep every lab for a while from now.
    Extend {
        name: String,
        /// Such as 8h or 3days.
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Save everyone's work and destroy their labs.
    #[command(alias = "down")]
    End {
        name: String,
        /// Do not save what is in the labs. Earlier archives stay.
        #[arg(long)]
        discard_work: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
}

const LIST: &[Column] = &[
    ("NAME", |c| text(&c["name"])),
    ("TEMPLATE", |c| text(&c["template"])),
    ("ENDS", |c| time(&c["ends_at"])),
    ("STUDENTS", tally),
];

const STUDENTS: &[Column] = &[
    ("STUDENT", |s| text(&s["student_id"])),
    ("STATE", |s| text(&s["state"])),
    ("HEALTH", |s| text(&s["environment"]["health"])),
    ("LAST ACTIVE", |s| time(&s["environment"]["last_active_at"])),
    ("CODE", |s| text(&s["code"])),
    ("DETAIL", |s| brief(&s["detail"])),
];

fn path(name: &str) -> String {
    format!("/cohorts/{}", escaped(name))
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let Context { client, screen, .. } = context;
        let post = |name: &str, action: &str| client.call(Method::POST, &(path(name) + action));
        let (cohort, waiting) = match self {
            Self::Up(options) => return options.run(context),
            Self::List(view) => return screen.list(&view, LIST, || client.list("/cohorts")),
            Self::Status { name, view } => {
                return screen.view(
                    &view,
                    || client.get(&path(&name)),
                    |c| {
                        format!(
                            "{}\n\n{}",
                            screen::table(STUDENTS, items(&c["students"])),
                            overview(c)
                        )
                    },
                );
            }
            Self::Links { name, output } => {
                return links::show(screen, &client.get(&path(&name))?, output.as_deref());
            }
            Self::Extend { name, duration } => {
                let cohort = post(&name, "/extend").body(&extension(duration)).json()?;
                return screen.show(&cohort, overview);
            }
            Self::Retry { name, waiting } => (post(&name, "/retry").json()?, waiting),
            Self::Reset { name, clean, waiting } => {
                let work = if clean { "Kept work is deleted." } else { "Only kept work stays." };
                ask(context, &name, "resets", work)?;
                let call = post(&name, "/reset").body(&json!({ "clean": clean }));
                (call.keyed(None)?.json()?, waiting)
            }
            Self::End { name, discard_work, waiting } => {
                let work = if discard_work { "Nothing is saved." } else { "Only kept work stays." };
                ask(context, &name, "destroys", work)?;
                let query = [("discard_work", discard_work.then_some("true"))];
                (client.call(Method::DELETE, &with_query(&path(&name), &query)).json()?, waiting)
            }
        };
        waiting.report(screen, &waiting.settle(client, cohort)?)
    }
}

fn ask(context: &Context, name: &str, verb: &str, work: &str) -> anyhow::Result<()> {
    if context.yes {
        return Ok(());
    }
    let cohort = context.client.get(&path(name))?;
    let students = items(&cohort["students"]).iter();
    let labs = students.filter(|s| s["environment"].is_object() && s["state"] != "ended").count();
    confirm(&format!("This {verb} {} of {name}. {work}", count(labs, "lab")))
}
