//! The commands that add a lab host or take it out of service.

use http::Method;
use rootnode_api::{Host, StateHost, Text, WriteOffOptions};
use serde_json::json;

use crate::{
    client::{escaped, with_query},
    context::Context,
    fetched::Fetched,
    fleet::HOSTS,
    screen,
    terminal::confirm,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a host that has its certificate, or change its address or capacity.
    Set {
        id: String,
        #[command(flatten)]
        stated: Stated,
    },
    /// Let it take labs again.
    Enable { id: String },
    /// Give it no new labs.
    Disable { id: String },
    /// Empty it, without ending a student's lab.
    Drain { id: String },
    /// Remove an empty host for good.
    Remove { id: String },
    /// Remove a lost host for good, and give up its labs.
    WriteOff {
        id: String,
        /// Even though it still answers.
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Stated {
    /// The agent's address, such as https://lab1.example.org:7443.
    #[arg(long)]
    endpoint: Option<String>,
    #[arg(long)]
    display_name: Option<String>,
    /// The most memory that its labs may reserve.
    #[arg(long)]
    memory_mb: Option<u32>,
    /// The most cores that its labs may reserve.
    #[arg(long)]
    cpus: Option<u16>,
    #[arg(long)]
    max_labs: Option<u16>,
}

impl Command {
    pub fn run(self, Context { client, screen, yes }: &Context) -> anyhow::Result<()> {
        let call = |method, id: &str, rest: &str| {
            client.call(method, &format!("/hosts/{}{rest}", escaped(id)))
        };
        let show = |host: Fetched<Host>| screen.show(&host, |host| screen::table(HOSTS, [&**host]));
        let (removal, consequence) = match self {
            Self::Set {
                id,
                stated: Stated { endpoint, display_name, memory_mb, cpus, max_labs },
            } => {
                let (endpoint, display_name) = (endpoint.map(Text), display_name.map(Text));
                let body = StateHost { endpoint, display_name, memory_mb, cpus, max_labs };
                return show(call(Method::PUT, &id, "").body(&body).json()?);
            }
            Self::Enable { id } => return show(call(Method::POST, &id, "/enable").json()?),
            Self::Disable { id } => return show(call(Method::POST, &id, "/disable").json()?),
            Self::Drain { id } => return show(call(Method::POST, &id, "/drain").json()?),
            Self::Remove { id } => {
                (call(Method::DELETE, &id, ""), format!("The id {id} can never be used again."))
            }
            Self::WriteOff { id, force } => {
                let rest = with_query("/write-off", &WriteOffOptions { force });
                (
                    call(Method::POST, &id, &rest),
                    format!("Every lab on {id} is lost, with its unsaved work."),
                )
            }
        };
        if !yes {
            confirm(&consequence)?;
        }
        removal.send()?;
        screen.show(&json!({ "removed": true }), |_| "The host is removed.".into())
    }
}
