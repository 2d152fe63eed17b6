//! `rootnode`, the command line for instructors and operators. It knows only the HTTP API.
//!
//! Results go to standard output (`screen`). Notes, questions and progress go to standard error
//! (`terminal`).

mod cells;
mod client;
mod cohorts;
mod context;
mod doctor;
mod environments;
mod exit;
mod fetched;
mod fleet;
mod hosts;
mod keys;
mod pools;
mod printable;
mod private_file;
mod roster;
mod screen;
mod spreadsheet;
mod terminal;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{client::Client, context::Context, exit::Exit, screen::Screen};

const AFTER_HELP: &str = "\
ROOTNODE_URL names the server, and ROOTNODE_KEY holds its API key.

Exit codes: 0 done, 1 failed, 2 bad input, 3 not found, 4 conflict, 5 wrong key, 6 unavailable,
7 no room, 8 not confirmed, 9 still going on.";

/// Runs classes and labs on a RootNode Provisioner.
#[derive(Parser)]
#[command(name = "rootnode", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON.
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    /// Go ahead without asking.
    #[arg(long, short, global = true, help_heading = "Global options")]
    yes: bool,
    /// Who the audit trail names. The default is cli:$USER.
    #[arg(long, global = true, env = "ROOTNODE_ACTOR", help_heading = "Global options")]
    actor: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// A whole class at once.
    #[command(subcommand, alias = "cohorts")]
    Cohort(cohorts::Command),
    /// One student's environment.
    #[command(subcommand, aliases = ["envs", "environment", "environments"])]
    Env(environments::Command),
    /// A student's kept work.
    #[command(subcommand)]
    Work(work::Command),
    /// Each template's warm pool, and how many more students fit.
    Pools(pools::Options),
    #[command(flatten)]
    Fleet(fleet::Command),
    /// Add a lab host, or take it out of service.
    #[command(subcommand)]
    Host(hosts::Command),
    /// Named API keys.
    #[command(subcommand, alias = "key")]
    Keys(keys::Command),
    /// Check the server and its lab hosts.
    Doctor(doctor::Options),
    /// Print a shell's completion script.
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    match run(rootnode_service::command_line()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(format_args!("error: {error:#}"));
            ExitCode::from(Exit::of(&error) as u8)
        }
    }
}

fn run(Cli { command, json, yes, actor }: Cli) -> anyhow::Result<()> {
    let screen = Screen::new(json);
    let context =
        |screen| Client::from_environment(actor).map(|client| Context { client, screen, yes });
    match command {
        Command::Cohort(command) => command.run(&context(screen)?),
        Command::Env(command) => command.run(&context(screen)?),
        Command::Work(command) => command.run(&context(screen)?),
        Command::Pools(options) => options.run(&context(screen)?),
        Command::Fleet(command) => command.run(&context(screen)?),
        Command::Host(command) => command.run(&context(screen)?),
        Command::Keys(command) => command.run(&context(screen)?),
        Command::Doctor(options) => options.run(&context(screen)?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rootnode", &mut script);
            screen.write(script.as_slice())
        }
    }
}
