//! Named API keys. A new secret is all that goes to standard output, so it can be sent to a file.

use http::Method;
use serde_json::json;

use crate::{
    Context,
    client::escaped,
    screen::{Column, View, text, time},
    terminal,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Every named key, without its secret.
    List(View),
    /// Make a key, and print its secret.
    Create {
        name: String,
        /// What it may do.
        #[arg(long, value_parser = ["read", "manage", "admin"])]
        role: String,
    },
    /// Give a key a new secret, and print it.
    Rotate {
        name: String,
        /// How long its earlier secrets go on working. The default is 24h; after a leak, use 0s.
        #[arg(long)]
        overlap: Option<humantime::Duration>,
    },
    /// End a key at once.
    Revoke { name: String },
}

const KEYS: &[Column] = &[
    ("NAME", |k| text(&k["name"])),
    ("ROLE", |k| text(&k["role"])),
    ("ISSUED", |k| time(&k["issued_at"])),
    ("OVERLAP ENDS", |k| time(&k["overlap_ends_at"])),
];

impl Command {
    pub fn run(self, Context { client, screen, yes }: &Context) -> anyhow::Result<()> {
        let (path, body) = match self {
            Self::List(view) => return screen.list(&view, KEYS, || client.list("/keys")),
            Self::Revoke { name } => {
                if !yes {
                    terminal::confirm(&format!(
                        "Whoever uses the key {name} is refused from now on."
                    ))?;
                }
                client.call(Method::DELETE, &format!("/keys/{}", escaped(&name))).send()?;
                return screen.show(&json!({ "revoked": true }), |_| format!("Revoked {name}."));
            }
            Self::Create { name, role } => ("/keys".into(), json!({ "name": name, "role": role })),
            Self::Rotate { name, overlap } => {
                let overlap = overlap.map(|overlap| overlap.to_string());
                (format!("/keys/{}/rotate", escaped(&name)), json!({ "overlap": overlap }))
            }
        };
        let key = client.call(Method::POST, &path).body(&body).json()?;
        terminal::note("Keep this secret. It is not shown again.");
        if !key["overlap_ends_at"].is_null() {
            terminal::note(format_args!(
                "The old one works until {}.",
                time(&key["overlap_ends_at"])
            ));
        }
        screen.show(&key, |key| text(&key["secret"]))
    }
}
