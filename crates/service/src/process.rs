//! A process's frame: logging, the runtime, signals and the exit status.

use std::process::ExitCode;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::logging;

/// Runs `program` until it ends or SIGTERM or SIGINT arrives, and prints its error if it has one.
///
/// A signal just drops the program. Each one must survive `kill -9` anyway, so there is no second,
/// gentler way to stop that could hide a fault in the first.
pub fn run(program: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    run_on(|cores| cores, program)
}

/// [`run`] with as many worker threads as `threads` makes of the number of cores.
pub fn run_on(
    threads: fn(usize) -> usize,
    program: impl Future<Output = anyhow::Result<()>>,
) -> ExitCode {
    match try_run(threads(std::thread::available_parallelism().map_or(1, usize::from)), program) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

fn try_run(
    threads: usize,
    program: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    logging::start()?;

    // The usual soft limit of 1,024 open files is less than one class needs.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).context("raising the open file limit")?;

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        tokio::select! {
            outcome = program => outcome,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    outcome
}
