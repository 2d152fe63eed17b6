//! `rootnode pools`: each template's warm pool, and the wait for one to fill.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::bail;
use rootnode_api::Pool;

use crate::{
    cells::{brief, text, time, yes_or_no},
    client::Client,
    context::Context,
    exit::Exit,
    screen::{Column, View},
    terminal::{self, some_of},
};

/// A lab takes longer than this to boot.
const PAUSE: Duration = Duration::from_millis(500);
/// The server reloads an edited policy within this. Until then, a full pool may be the old one.
const RELOAD: Duration = Duration::from_secs(1);
/// Bad news is believed only after this long, since a busy server reloads late.
const RELOAD_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// First wait until this template's pool is full.
    #[arg(long, value_name = "TEMPLATE", conflicts_with = "watch")]
    wait: Option<String>,
    /// Stop waiting after this long.
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration, requires = "wait")]
    timeout: Duration,
    #[command(flatten)]
    view: View,
}

const POOLS: &[Column<Pool>] = &[
    ("TEMPLATE", |p| p.template.clone()),
    ("DEFAULT", |p| yes_or_no(p.default)),
    ("WARM", |p| p.warm.to_string()),
    ("READY", |p| p.ready.to_string()),
    ("STARTING", |p| p.starting.to_string()),
    ("ROOM", |p| p.room.to_string()),
    ("FAILURES", |p| p.failures.to_string()),
    ("NEXT TRY", |p| time(p.retry_at)),
    ("LAST ERROR", |p| brief(&text(&p.last_error))),
];

impl Options {
    pub fn run(self, Context { client, screen, .. }: &Context) -> anyhow::Result<()> {
        if let Some(template) = &self.wait {
            wait_until_full(client, template, self.timeout)?;
        }
        screen.list(&self.view, POOLS, || client.list("/pools"))
    }
}

fn wait_until_full(client: &Client, template: &str, timeout: Duration) -> anyhow::Result<()> {
    let (bar, began) = (terminal::bar(0), Instant::now());
    loop {
        let pools = client.list::<Pool>("/pools")?;
        let reloaded = began.elapsed() > RELOAD_PATIENCE;
        if let Some(pool) = pools.iter().find(|pool| pool.template == template) {
            let Pool { warm, ready, starting, room, failures, .. } = **pool;
            if ready >= warm && began.elapsed() > RELOAD {
                return Ok(());
            } else if reloaded && room < warm {
                let message = format!("The pool wants {warm} labs, and there is room for {room}.");
                return Err(Exit::NoRoom.because(message));
            } else if reloaded && failures > 0 && starting == 0 {
                bail!("The pool's labs fail to start: {}", text(&pool.last_error));
            }
            bar.set_length(warm.unsigned_abs());
            bar.set_position(ready.unsigned_abs());
        } else if reloaded {
            let known = some_of(pools.iter().map(|pool| &pool.template));
            return Err(Exit::NotFound.because(format!(
                "There is no template {template:?}, only {known}. `rootnode doctor` says if the \
                 policy file has an error."
            )));
        }
        if began.elapsed() >= timeout {
            return Err(Exit::StillGoing.because("The pool is not full yet. It goes on filling."));
        }
        sleep(PAUSE);
    }
}
