//! `rootnode cohort`: a whole class at once.

mod ends;
mod links;
mod progress;
mod up;

use std::{path::PathBuf, time::Duration};

use http::Method;
use rootnode_api::{Cohort, DestroyOptions, Extension, Member, MemberState, ResetOptions};

use self::progress::{Waiting, overview, path, students, tally};
use crate::{
    cells::{brief, text, time},
    client::with_query,
    context::Context,
    screen::{self, Column, View},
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

const LIST: &[Column<Cohort>] = &[
    ("NAME", |c| c.name.clone()),
    ("TEMPLATE", |c| c.template.clone()),
    ("ENDS", |c| time(c.ends_at)),
    ("STUDENTS", tally),
];

const STUDENTS: &[Column<Member>] = &[
    ("STUDENT", |s| s.student_id.clone()),
    ("STATE", |s| s.state.to_string()),
    ("HEALTH", |s| text(&s.environment.as_ref().and_then(|e| e.health))),
    ("LAST ACTIVE", |s| time(s.environment.as_ref().and_then(|e| e.last_active_at))),
    ("CODE", |s| text(&s.code)),
    ("DETAIL", |s| {
        let blocked = s.environment.as_ref().and_then(|e| e.blocked_reason.0.as_deref());
        brief(s.detail.0.as_deref().or(blocked).unwrap_or_default())
    }),
];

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
                    || client.get::<Cohort>(&path(&name)),
                    |c| format!("{}\n\n{}", screen::table(STUDENTS, students(c)), overview(c)),
                );
            }
            Self::Links { name, output } => {
                return links::show(screen, &*client.get(&path(&name))?, output.as_deref());
            }
            Self::Extend { name, duration } => {
                let cohort =
                    post(&name, "/extend").body(&Extension { duration }).json::<Cohort>()?;
                return screen.show(&cohort, |cohort| overview(cohort));
            }
            Self::Retry { name, waiting } => (post(&name, "/retry").json()?, waiting),
            Self::Reset { name, clean, waiting } => {
                let work = if clean { "Kept work is deleted." } else { "Only kept work stays." };
                ask(context, &name, "resets", work)?;
                let call = post(&name, "/reset").body(&ResetOptions { clean });
                (call.keyed(None)?.json()?, waiting)
            }
            Self::End { name, discard_work, waiting } => {
                let work = if discard_work { "Nothing is saved." } else { "Only kept work stays." };
                ask(context, &name, "destroys", work)?;
                let query = DestroyOptions { discard_work };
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
    let has_lab = |s: &&Member| s.environment.is_some() && s.state != MemberState::Ended;
    let labs = students(&cohort).iter().filter(has_lab).count();
    confirm(&format!("This {verb} {} of {name}. {work}", count(labs, "lab")))
}
