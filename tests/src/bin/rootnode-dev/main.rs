//! What `deploy/dev.sh` runs: the real processes on loopback, with real mTLS, until Ctrl-C.

mod files;
mod stack;
mod supervisor;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use clap::Parser;
use nix::sys::signal::{SigSet, Signal};
use rootnode_tests::api::text;

use crate::stack::Stack;

#[derive(Parser)]
#[command(name = "deploy/dev.sh", about = "Runs RootNode Provisioner on this machine until Ctrl-C")]
struct Options {
    /// Where the config, database, certificates and logs are kept.
    #[arg(long, env = "ROOTNODE_DEV_DIR")]
    dir: PathBuf,
    /// Do not provision a demo lab.
    #[arg(long)]
    no_demo: bool,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> anyhow::Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "this needs root: start it with deploy/dev.sh");
    // Held back until the stack is up, so that there is one way down. Children start unblocked.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block()?;
    let mut stack = Stack::prepare(&options.dir)?;
    stack.start()?;
    if !options.no_demo {
        demo(&stack)?;
    }
    stack.announce()?;

    let stop = std::thread::spawn(move || signals.wait());
    while !stop.is_finished() {
        stack.supervisor.restart_the_dead()?;
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

fn demo(stack: &Stack) -> anyhow::Result<()> {
    // One may be left from a run that was killed.
    let api = &stack.api;
    let mut reply = api.try_send("POST", "/environments", r#"{"student_id": "demo"}"#)?;
    if reply.status == 409 {
        reply = api.try_send("POST", &rootnode_tests::api::path(&reply.body, "/resume"), "")?;
    }
    let lab = reply.body;
    let link = lab["url"].as_str().filter(|_| lab["status"] == "running");
    let link = link.with_context(|| format!("the demo lab failed: {}", text(&lab["detail"])))?;
    println!("A demo lab is running: {link}");
    println!("Make another:\n  . {}", stack.files.dir.join("env").display());
    println!(
        r#"  curl -H "X-Provisioner-Key: $ROOTNODE_KEY" -d '{{"student_id":"s1"}}' $ROOTNODE_URL/environments"#
    );
    Ok(())
}
