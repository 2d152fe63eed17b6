//! Named API keys. A new secret is all that goes to standard output, so it can be sent to a file.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use http::Method;
use rootnode_api::{CreateKey, IssuedKey, Key, Role, Rotation};
use serde_json::json;

use crate::{
    cells::{text, time},
    client::escaped,
    context::Context,
    screen::{Column, View},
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
        #[arg(long, value_parser = PossibleValuesParser::new(["read", "manage", "admin"]).try_map(|name| name.parse::<Role>()))]
        role: Role,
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

const KEYS: &[Column<Key>] = &[
    ("NAME", |k| k.name.clone()),
    ("ROLE", |k| k.role.to_string()),
    ("ISSUED", |k| time(k.issued_at)),
    ("OVERLAP ENDS", |k| time(k.overlap_ends_at)),
];

impl Command {
    pub fn run(self, Context { client, screen, yes }: &Context) -> anyhow::Result<()> {
        let call = match self {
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
            Self::Create { name, role } => {
                client.call(Method::POST, "/keys").body(&CreateKey { name, role })
            }
            Self::Rotate { name, overlap } => {
                let path = format!("/keys/{}/rotate", escaped(&name));
                client
                    .call(Method::POST, &path)
                    .body(&Rotation { overlap: overlap.map(Into::into) })
            }
        };
        let issued = call.json::<IssuedKey>()?;
        terminal::note("Keep this secret. It is not shown again.");
        if let Some(end) = issued.key.overlap_ends_at {
            terminal::note(format_args!("The old one works until {}.", time(end)));
        }
        screen.show(&issued, |issued| text(&issued.secret.0))
    }
}
