//! `rootnode env`: one student's environment, named by its own id or the student's.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use crate::{
    Context,
    client::{Client, with_query},
    exit::Exit,
    screen::{self, Column, View, brief, text, time},
    terminal::while_spinning,
};

/// The largest page that the API gives.
const PAGE: Option<&str> = Some("1000");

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
    status: Option<String>,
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

const LIST: &[Column] = &[
    ("STUDENT", |e| text(&e["student_id"])),
    ("STATUS", |e| text(&e["status"])),
    ("HEALTH", |e| text(if e["error_code"].is_null() { &e["health"] } else { &e["error_code"] })),
    ("TEMPLATE", |e| text(&e["template"])),
    ("COHORT", |e| text(&e["cohort"])),
    ("HOST", |e| text(&e["lab_host_id"])),
    ("ENVIRONMENT", |e| text(&e["environment_id"])),
];

const SHEET: &[Column] = &[
    ("Student", |e| text(&e["student_id"])),
    ("Environment", |e| text(&e["environment_id"])),
    ("Status", |e| text(&e["status"])),
    ("Health", |e| text(&e["health"])),
    ("Because", |e| text(&e["health_detail"])),
    ("Error", |e| text(&e["error_code"])),
    ("Reason", |e| text(&e["error_reason"])),
    ("Link", |e| text(&e["url"])),
    ("Template", |e| text(&e["template"])),
    ("Cohort", |e| text(&e["cohort"])),
    ("Host", |e| text(&e["lab_host_id"])),
    ("Container", |e| text(&e["container_name"])),
    ("Created", |e| time(&e["created_at"])),
    ("Last active", |e| time(&e["last_active_at"])),
    ("Ends", |e| time(&e["destroy_at"])),
];

const EVENTS: &[Column] = &[
    ("TIME", |e| time(&e["created_at"])),
    ("EVENT", |e| text(&e["event_type"])),
    ("ACTOR", |e| text(&e["actor"])),
    ("DETAIL", |e| {
        let fields = e["detail"].as_object().into_iter().flatten();
        fields.map(|(name, value)| format!("{name}={} ", brief(value))).collect()
    }),
];

/// The API's path for an environment's id, or else for a student's latest environment.
pub fn locate(client: &Client, id: &str) -> anyhow::Result<String> {
    // A student's id may be a UUID too.
    if let Ok(uuid) = id.parse::<uuid::Uuid>() {
        let path = format!("/environments/{uuid}");
        match client.get(&path) {
            Err(error) if Exit::of(&error) == Exit::NotFound => {}
            found => return found.map(|_| path),
        }
    }
    let query = [("student_id", Some(id)), ("include_destroyed", Some("true")), ("limit", PAGE)];
    let history = client.list(&with_query("/environments", &query))?;
    let latest = history.iter().find(|e| e["status"] != "destroyed").or(history.last());
    latest.map(|e| format!("/environments/{}", text(&e["environment_id"]))).ok_or_else(|| {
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
        let environment = match self {
            Self::List(filter) => return list(context, &filter),
            Self::Show { target, view } => {
                let fetch = || client.get(&locate(client, &target.id)?);
                return screen.view(&view, fetch, |e| screen::sheet(SHEET, e));
            }
            Self::Logs { target, tail } => return logs(context, &target, tail),
            Self::Events { target, view } => {
                let path =
                    with_query(&(locate(client, &target.id)? + "/events"), &[("limit", PAGE)]);
                return screen.list(&view, EVENTS, || client.list(&path));
            }
            Self::Probe(target) => return probed(context, &post(&target, "/probe")?.json()?),
            Self::Create { student, template, start } => {
                let body = json!({ "student_id": student, "template": template });
                let call = client.call(Method::POST, "/environments").body(&body);
                let key = start.idempotency_key.as_deref();
                while_spinning("Starting", || call.no_wait(start.no_wait).once(key))?
            }
            Self::Reset { target, clean, start } => {
                let call = post(&target, "/reset")?.body(&json!({ "clean": clean }));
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
                post(&target, "/extend")?.body(&extension(duration)).json()?
            }
            Self::Destroy { change: Change { target, no_wait }, discard_work } => {
                let query = [("discard_work", discard_work.then_some("true"))];
                let path = with_query(&locate(client, &target.id)?, &query);
                let call = client.call(Method::DELETE, &path).no_wait(no_wait);
                while_spinning("Destroying", || call.json())?
            }
            Self::RotateLink(target) => post(&target, "/rotate-token")?.json()?,
        };
        screen.show(&environment, |e| screen::sheet(SHEET, e))?;
        if environment["code"] == "TEARDOWN_PENDING" {
            return Err(Exit::StillGoing.because(text(&environment["detail"])));
        }
        Ok(())
    }
}

/// The body that extends an environment or a cohort.
pub fn extension(duration: Duration) -> Value {
    json!({ "duration": humantime::format_duration(duration).to_string() })
}

fn list(Context { client, screen, .. }: &Context, filter: &Filter) -> anyhow::Result<()> {
    let query = [
        ("student_id", filter.student.as_deref()),
        ("status", filter.status.as_deref()),
        ("template", filter.template.as_deref()),
        ("cohort", filter.cohort.as_deref()),
        ("lab_host_id", filter.host.as_deref()),
        ("include_destroyed", filter.all.then_some("true")),
        ("limit", PAGE),
    ];
    screen.list(&filter.view, LIST, || client.list(&with_query("/environments", &query)))
}

fn logs(context: &Context, target: &Target, tail: Option<u32>) -> anyhow::Result<()> {
    let (client, tail) = (&context.client, tail.map(|lines| lines.to_string()));
    let path = with_query(&(locate(client, &target.id)? + "/logs"), &[("tail", tail.as_deref())]);
    let log = client.call(Method::GET, &path).send()?.into_body().read_to_string()?;
    context.screen.show(&log.into(), text)
}

fn probed(context: &Context, environment: &Value) -> anyhow::Result<()> {
    context.screen.show(environment, |e| screen::sheet(SHEET, e))?;
    anyhow::ensure!(environment["health"] == "healthy", "The lab is not healthy.");
    Ok(())
}
