//! The commands that look at the whole installation: hosts, orphans and egress refusals.

use http::Method;
use serde_json::{Value, json};

use crate::{
    Context,
    client::escaped,
    environments::locate,
    screen::{Column, View, text, time},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// The lab hosts and their room.
    Hosts(View),
    /// Labs that no environment owns.
    #[command(args_conflicts_with_subcommands = true)]
    Orphans {
        #[command(subcommand)]
        action: Option<OrphanAction>,
        #[command(flatten)]
        view: View,
    },
    /// What labs were refused by the proxy and the resolver.
    Egress {
        /// A student's id, or an environment's. The default is the whole fleet.
        id: Option<String>,
        #[command(flatten)]
        view: View,
    },
}

#[derive(clap::Subcommand)]
pub enum OrphanAction {
    /// Remove one, with its files.
    Remove { host: String, lab: String },
}

pub const HOSTS: &[Column] = &[
    ("HOST", |h| text(&h["lab_host_id"])),
    ("ENABLED", |h| if h["draining"] == true { "draining".into() } else { text(&h["enabled"]) }),
    ("REACHABLE", |h| text(&h["reachable"])),
    ("LABS", |h| format!("{}/{}", h["labs"], h["capacity"]["labs"])),
    ("WARM", |h| text(&h["warm"]["labs"])),
    ("STARTING", |h| text(&h["starting"])),
    ("MEMORY MB", |h| reserved(h, "memory_mb", 1.0)),
    ("CPUS", |h| reserved(h, "milli_cpus", 1000.0)),
    ("ORPHANS", |h| text(&h["orphans"])),
    ("VERSION", |h| text(&h["agent_version"])),
    ("PROBLEM", |h| text(&h["problem"])),
];

const ORPHANS: &[Column] = &[
    ("HOST", |o| text(&o["lab_host_id"])),
    ("LAB", |o| text(&o["lab_id"])),
    ("RUNNING", |o| text(&o["running"])),
    ("REMOVING", |o| text(&o["removing"])),
    ("FIRST SEEN", |o| time(&o["first_seen_at"])),
    ("ENVIRONMENT", |o| text(&o["environment_id"])),
];

/// The last column is the fleet's alone.
const REFUSALS: &[Column] = &[
    ("NAME", |r| text(&r["host"])),
    ("REASON", |r| text(&r["reason"])),
    ("TIMES", |r| text(&r["count"])),
    ("LAST", |r| time(&r["last_at"])),
    ("ENVIRONMENTS", |r| text(&r["environments"])),
];

/// Such as `4/16`: what labs have reserved, and what the host offers.
fn reserved(host: &Value, resource: &str, unit: f64) -> String {
    let amount = |side: &str| host[side][resource].as_f64().unwrap_or_default() / unit;
    format!("{}/{}", amount("reserved"), amount("capacity"))
}

impl Command {
    pub fn run(self, Context { client, screen, .. }: &Context) -> anyhow::Result<()> {
        let (view, columns, path) = match self {
            Self::Hosts(view) => (view, HOSTS, "/hosts".into()),
            Self::Orphans { action: None, view } => (view, ORPHANS, "/orphans".into()),
            Self::Orphans { action: Some(OrphanAction::Remove { host, lab }), .. } => {
                let path = format!("/orphans/{}/{}", escaped(&host), escaped(&lab));
                client.call(Method::DELETE, &path).send()?;
                let summary = "It leaves the list once its host has removed it.";
                return screen.show(&json!({ "removing": true }), |_| summary.into());
            }
            Self::Egress { id: None, view } => (view, REFUSALS, "/egress".into()),
            Self::Egress { id: Some(id), view } => {
                (view, &REFUSALS[..REFUSALS.len() - 1], locate(client, &id)? + "/egress")
            }
        };
        screen.list(&view, columns, || client.list(&path))
    }
}
