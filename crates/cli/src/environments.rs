//! `rootnode env`: one student's environment, named by its own id or the student's.

use std::time::Duration;

use http::Method;
use rootnode_api::{
    CreateEnvironment, DestroyOptions, Environment, ErrorCode, Event, EventsQuery, Extension,
    LabHealth, ListQuery, LogsQuery, ResetOptions, Status, Text, revealed,
};
use serde_json::{Value, json};

use crate::{
    cells::{brief, text, time, yes_or_no},
    client::{Client, with_query},
    context::Context,
    exit::Exit,
    fetched::Fetched,
    screen::{self, Column, View},
    terminal::while_spinning,
};

/// The largest page that the API gives.
const PAGE: Option<u32> = Some(1000);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List environments, oldest first.
    #[command(alias = "ls")]
    List(Filter),
    /// Show one, with its link.
    Show {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        view: View,
    },
    /// Give a student an environment.
    Create {
        student: String,
        /// The default is the server's default template.
        #[arg(long)]
        template: Option<String>,
        #[command(flatten)]
        start: Start,
    },
    /// Swap in a fresh lab. The link and kept work stay.
    Reset {
        #[command(flatten)]
        target: Target,
        /// Delete the student's kept work too.
        #[arg(long)]
        clean: bool,
        #[command(flatten)]
        start: Start,
    },
    /// Stop the lab and keep its files.
    Suspend(Change),
    /// Start a suspended or failed lab.
    Resume(Change),
    /// Keep it for a while from now, even if idle.
    Extend {
        #[command(flatten)]
        target: Target,
        /// Such as 8h or 3days.
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Save the student's work and remove the lab.
    Destroy {
        #[command(flatten)]
        change: Change,
        /// Do not save what is in the lab. An earlier archive stays.
        #[arg(long)]
        discard_work: bool,
    },
    /// Check the lab's health now. Fails unless it is healthy.
    Probe(Target),
    /// Print the end of the lab's output.
    Logs {
        #[command(flatten)]
        target: Target,
        /// How many lines. The default is 200.
        #[arg(long)]
        tail: Option<u32>,
    },
    /// Print the audit trail.
    Events {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        view: View,
    },
    /// Make a new link. The old one stops working, and the lab keeps running.
    #[command(alias = "rotate-token")]
    RotateLink(Target),
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only this student's.
    #[arg(long)]
    student: Option<String>,
    /// Only those in this status, such as running or error.
    #[arg(long)]
    status: Option<Status>,
    /// Only those of this template.
    #[arg(long)]
    template: Option<String>,
    /// Only those in this cohort.
    #[arg(long)]
    cohort: Option<String>,
    /// Only those on this lab host.
    #[arg(long)]
    host: Option<String>,
    /// Destroyed ones too.
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    view: View,
}

#[derive(clap::Args)]
pub struct Target {
    /// A student's id, or an environment's.
    id: String,
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    target: Target,
    /// Return as soon as the request is recorded.
    #[arg(long)]
    no_wait: bool,
}

#[derive(clap::Args)]
pub struct Start {
    /// Return as soon as the request is recorded.
    #[arg(long)]
    no_wait: bool,
    /// A repeat with the same key makes no second lab. The default is a new one.
    #[arg(long, value_name = "TEXT")]
    idempotency_key: Option<String>,
}

/// What [`rootnode_api::Pending`] adds to an environment.
#[derive(serde::Deserialize)]
struct Unfinished {
    code: Option<ErrorCode>,
    detail: Option<String>,
}

const LIST: &[Column<Environment>] = &[
    ("STUDENT", |e| e.student_id.clone()),
    ("STATUS", |e| e.status.to_string()),
    ("HEALTH", |e| match (e.error_code, e.blocked_since) {
        (Some(code), _) => code.to_string(),
        (None, Some(_)) => "blocked".into(),
        (None, None) => text(&e.health),
    }),
    ("TEMPLATE", |e| e.template.clone()),
    ("COHORT", |e| text(&e.cohort)),
    ("HOST", |e| e.lab_host_id.clone()),
    ("ENVIRONMENT", |e| e.environment_id.to_string()),
];

const SHEET: &[Column<Environment>] = &[
    ("Student", |e| e.student_id.clone()),
    ("Environment", |e| e.environment_id.to_string()),
    ("Status", |e| e.status.to_string()),
    ("Health", |e| text(&e.health)),
    ("Because", |e| text(&e.health_detail.0)),
    ("Error", |e| text(&e.error_code)),
    ("Reason", |e| text(&e.error_reason.0)),
    ("Blocked since", |e| time(e.blocked_since)),
    ("Blocked by", |e| text(&e.blocked_reason.0)),
    ("Link", |e| text(&e.url.0)),
    ("Template", |e| e.template.clone()),
    ("Cohort", |e| text(&e.cohort)),
    ("Host", |e| e.lab_host_id.clone()),
    ("Container", |e| text(&e.container_name)),
    ("Created", |e| time(e.created_at)),
    ("Last active", |e| time(e.last_active_at)),
    ("Ends", |e| time(e.destroy_at)),
];

const EVENTS: &[Column<Event>] = &[
    ("TIME", |e| time(e.created_at)),
    ("EVENT", |e| e.event_type.to_string()),
    ("ACTOR", |e| e.actor.clone()),
    ("DETAIL", detail),
];

/// Such as `from=running to=suspended`.
fn detail(event: &Event) -> String {
    let field = |(name, value): (&String, &Value)| match value {
        Value::String(text) => format!("{name}={} ", brief(text)),
        Value::Bool(yes) => format!("{name}={} ", yes_or_no(*yes)),
        other => format!("{name}={other} "),
    };
    revealed(|| json!(event.detail)).as_object().into_iter().flatten().map(field).collect()
}

/// The API's path for an environment's id, or else for a student's latest environment.
pub fn locate(client: &Client, id: &str) -> anyhow::Result<String> {
    // A student's id may be a UUID too.
    if let Ok(uuid) = id.parse::<uuid::Uuid>() {
        let path = format!("/environments/{uuid}");
        match client.get::<Environment>(&path) {
            Err(error) if Exit::of(&error) == Exit::NotFound => {}
            found => return found.map(|_| path),
        }
    }
    let query = ListQuery {
        student_id: Some(Text(id.into())),
        include_destroyed: Some(true),
        limit: PAGE,
        ..Default::default()
    };
    let history = client.list::<Environment>(&with_query("/environments", &query))?;
    let latest = history.iter().find(|e| e.status != Status::Destroyed).or(history.last());
    latest.map(|e| format!("/environments/{}", e.environment_id)).ok_or_else(|| {
        let advice = "`rootnode env list` shows them.";
        Exit::NotFound.because(format!("No environment has the id or student {id:?}. {advice}"))
    })
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let Context { client, screen, .. } = context;
        let post = |target: &Target, action: &str| {
            locate(client, &target.id).map(|path| client.call(Method::POST, &(path + action)))
        };
        let answer: Fetched<Unfinished> = match self {
            Self::List(filter) => return list(context, &filter),
            Self::Show { target, view } => {
                let fetch = || client.get::<Environment>(&locate(client, &target.id)?);
                return screen.view(&view, fetch, |e| screen::sheet(SHEET, e));
            }
            Self::Logs { target, tail } => return logs(context, &target, tail),
            Self::Events { target, view } => {
                let path = with_query(
                    &(locate(client, &target.id)? + "/events"),
                    &EventsQuery { after: None, limit: PAGE },
                );
                return screen.list(&view, EVENTS, || client.list(&path));
            }
            Self::Probe(target) => return probed(context, &post(&target, "/probe")?.json()?),
            Self::Create { student, template, start } => {
                let body =
                    CreateEnvironment { student_id: Text(student), template: template.map(Text) };
                let call = client.call(Method::POST, "/environments").body(&body);
                let key = start.idempotency_key.as_deref();
                while_spinning("Starting", || call.no_wait(start.no_wait).once(key))?
            }
            Self::Reset { target, clean, start } => {
                let call = post(&target, "/reset")?.body(&ResetOptions { clean });
                let key = start.idempotency_key.as_deref();
                while_spinning("Resetting", || call.no_wait(start.no_wait).once(key))?
            }
            Self::Suspend(Change { target, no_wait }) => {
                while_spinning("Stopping", || post(&target, "/suspend")?.no_wait(no_wait).json())?
            }
            Self::Resume(Change { target, no_wait }) => {
                while_spinning("Starting", || post(&target, "/resume")?.no_wait(no_wait).json())?
            }
            Self::Extend { target, duration } => {
                post(&target, "/extend")?.body(&Extension { duration }).json()?
            }
            Self::Destroy { change: Change { target, no_wait }, discard_work } => {
                let path =
                    with_query(&locate(client, &target.id)?, &DestroyOptions { discard_work });
                let call = client.call(Method::DELETE, &path).no_wait(no_wait);
                while_spinning("Destroying", || call.json())?
            }
            Self::RotateLink(target) => post(&target, "/rotate-token")?.json()?,
        };
        let sheet =
            if screen.json { String::new() } else { screen::sheet(SHEET, &answer.read_as()?) };
        screen.show(&answer, |_| sheet)?;
        if answer.code == Some(ErrorCode::TeardownPending) {
            return Err(Exit::StillGoing.because(text(&answer.detail)));
        }
        Ok(())
    }
}

fn list(Context { client, screen, .. }: &Context, filter: &Filter) -> anyhow::Result<()> {
    let query = ListQuery {
        student_id: filter.student.clone().map(Text),
        template: filter.template.clone().map(Text),
        cohort: filter.cohort.clone().map(Text),
        lab_host_id: filter.host.clone().map(Text),
        status: filter.status,
        include_destroyed: Some(filter.all),
        after: None,
        limit: PAGE,
    };
    screen.list(&filter.view, LIST, || client.list(&with_query("/environments", &query)))
}

fn logs(context: &Context, target: &Target, tail: Option<u32>) -> anyhow::Result<()> {
    let client = &context.client;
    let path = with_query(&(locate(client, &target.id)? + "/logs"), &LogsQuery { tail });
    let log = client.call(Method::GET, &path).send()?.into_body().read_to_string()?;
    context.screen.show(&log, String::clone)
}

fn probed(context: &Context, environment: &Fetched<Environment>) -> anyhow::Result<()> {
    context.screen.show(environment, |e| screen::sheet(SHEET, e))?;
    anyhow::ensure!(environment.health == Some(LabHealth::Healthy), "The lab is not healthy.");
    Ok(())
}
