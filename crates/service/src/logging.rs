//! The log on standard error: lines of text, or one JSON object a line.

use std::{env, io::IsTerminal};

use anyhow::{Context, bail};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

fn wants_json() -> anyhow::Result<bool> {
    match env::var_os("ROOTNODE_LOG_FORMAT").unwrap_or_default().to_str() {
        Some("" | "text") => Ok(false),
        Some("json") => Ok(true),
        _ => bail!("ROOTNODE_LOG_FORMAT must be text or json"),
    }
}

pub fn start() -> anyhow::Result<()> {
    let filter = env::var("RUST_LOG").unwrap_or_else(|_| "info,sqlx=warn".into());
    let filter: Targets = filter.parse().context("RUST_LOG is not a log filter")?;
    let (log, lines) = (tracing_subscriber::registry(), fmt::layer().with_writer(std::io::stderr));
    if wants_json()? {
        log.with(lines.json().flatten_event(true).with_current_span(false)).with(filter).init();
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    } else {
        let lines = lines.with_ansi(std::io::stderr().is_terminal()).with_target(false);
        log.with(lines).with(filter).init();
    }
    Ok(())
}

/// Says why the process ends, even if the log never started or its filter hides errors.
pub fn fatal(error: &anyhow::Error) {
    if wants_json().unwrap_or_default() && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        eprintln!("error: {error:#}");
    }
}
