//! The commands that look at the whole installation: hosts, orphans and egress refusals.

use http::Method;
use rootnode_api::{FleetRefusal, Host, Orphan, RefusalCount};
use serde_json::json;

use crate::{
    cells::{brief, text, time, yes_or_no},
    client::escaped,
    context::Context,
    environments::locate,
    screen::{Column, View},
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

pub const HOSTS: &[Column<Host>] = &[
    ("HOST", |h| h.lab_host_id.clone()),
    ("ENABLED", |h| if h.draining { "draining".into() } else { yes_or_no(h.enabled) }),
    ("REACHABLE", |h| yes_or_no(h.reachable)),
    ("LABS", |h| format!("{}/{}", h.labs, h.capacity.labs)),
    ("WARM", |h| h.warm.labs.to_string()),
    ("STARTING", |h| h.starting.to_string()),
    ("MEMORY MB", |h| format!("{}/{}", h.reserved.memory_mb, h.capacity.memory_mb)),
    ("CPUS", |h| format!("{}/{}", cpus(h.reserved.milli_cpus), cpus(h.capacity.milli_cpus))),
    ("ORPHANS", |h| h.orphans.to_string()),
    ("VERSION", |h| text(&h.agent_version)),
    ("PROBLEM", problem),
];

const ORPHANS: &[Column<Orphan>] = &[
    ("HOST", |o| o.lab_host_id.clone()),
    ("LAB", |o| o.lab_id.clone()),
    ("RUNNING", |o| yes_or_no(o.running)),
    ("REMOVING", |o| yes_or_no(o.removing)),
    ("FIRST SEEN", |o| time(o.first_seen_at)),
    ("ENVIRONMENT", |o| text(&o.environment_id)),
];

const REFUSALS: &[Column<RefusalCount>] = &[
    ("NAME", |r| r.host.clone()),
    ("REASON", |r| r.reason.clone()),
    ("TIMES", |r| r.count.to_string()),
    ("LAST", |r| time(r.last_at)),
];

const FLEET_REFUSALS: &[Column<FleetRefusal>] = &[
    ("NAME", |r| r.total.host.clone()),
    ("REASON", |r| r.total.reason.clone()),
    ("TIMES", |r| r.total.count.to_string()),
    ("LAST", |r| time(r.total.last_at)),
    ("ENVIRONMENTS", |r| r.environments.to_string()),
];

fn cpus(milli_cpus: i64) -> f64 {
    milli_cpus as f64 / 1000.0
}

/// The worst that is wrong with it.
fn problem(host: &Host) -> String {
    match (&host.problem, host.blocked.first()) {
        (Some(problem), _) => problem.clone(),
        (None, Some(lab)) => {
            let reason = brief(&text(&lab.reason.0));
            format!("lab {} is blocked since {}: {reason}", lab.lab_id, time(lab.since))
        }
        (None, None) => text(&host.needs_upgrade.then_some("its agent needs an upgrade")),
    }
}

impl Command {
    pub fn run(self, Context { client, screen, .. }: &Context) -> anyhow::Result<()> {
        match self {
            Self::Hosts(view) => screen.list(&view, HOSTS, || client.list("/hosts")),
            Self::Orphans { action: None, view } => {
                screen.list(&view, ORPHANS, || client.list("/orphans"))
            }
            Self::Orphans { action: Some(OrphanAction::Remove { host, lab }), .. } => {
                let path = format!("/orphans/{}/{}", escaped(&host), escaped(&lab));
                client.call(Method::DELETE, &path).send()?;
                let summary = "It leaves the list once its host has removed it.";
                screen.show(&json!({ "removing": true }), |_| summary.into())
            }
            Self::Egress { id: None, view } => {
                screen.list(&view, FLEET_REFUSALS, || client.list("/egress"))
            }
            Self::Egress { id: Some(id), view } => {
                let path = locate(client, &id)? + "/egress";
                screen.list(&view, REFUSALS, || client.list(&path))
            }
        }
    }
}
