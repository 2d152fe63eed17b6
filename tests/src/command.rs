//! Running programs: ours from the build directory, and the system's.

use std::{
    ffi::OsStr,
    fs::OpenOptions,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};

/// The directory that cargo built this program, test or benchmark for.
pub fn build_dir() -> PathBuf {
    let program = std::env::current_exe().expect("the running program has a path");
    let dir = program.ancestors().skip(1).find(|dir| dir.join("labhost-agent").is_file());
    dir.expect("the programs are not built: run tests/run.sh").to_owned()
}

/// The sources of the last release, with its programs in `target/debug` there.
pub fn released_dir() -> PathBuf {
    build_dir().with_file_name("released")
}

pub fn command<S: AsRef<OsStr>>(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = S>,
) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    command
}

/// `inner`, with its environment, run by a program such as `setpriv` that then execs it.
pub fn wrapped(mut outer: Command, inner: &Command) -> Command {
    outer.arg(inner.get_program()).args(inner.get_args());
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}

pub fn as_user(user: &str, inner: &Command) -> Command {
    let args = ["--reuid", user, "--regid", "nogroup", "--clear-groups", "--", "env", "-C", "/"];
    wrapped(command("setpriv", args), inner)
}

/// Runs a command to its end. Returns its trimmed output, or fails with all that it printed.
pub fn run(command: &mut Command) -> anyhow::Result<String> {
    feed(command, &[])
}

pub fn feed(command: &mut Command, input: &[u8]) -> anyhow::Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.spawn().with_context(|| format!("running {:?}", command.get_program()))?;
    // A program that stops reading says why when it ends.
    let _ = child.stdin.take().context("no input pipe")?.write_all(input);
    let output = child.wait_with_output()?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    Ok(stdout.trim().to_owned())
}

pub fn log_to<'a>(command: &'a mut Command, path: &Path) -> std::io::Result<&'a mut Command> {
    let log = OpenOptions::new().create(true).append(true).open(path)?;
    Ok(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log))
}
