//! Keeps the stack's processes running, each with a log and a pid file.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use anyhow::{Context, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rootnode_tests::{
    command::{command, log_to, wrapped},
    wait::poll,
};

struct Service {
    name: &'static str,
    command: Command,
    child: Child,
}

pub struct Supervisor {
    dir: PathBuf,
    services: Vec<Service>,
}

impl Supervisor {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), services: Vec::new() }
    }

    pub fn start(&mut self, name: &'static str, inner: &Command) -> anyhow::Result<()> {
        // The stack takes no setting from the caller's shell, where `env` may have been sourced.
        let mut clean = command("env", ["--default-signal"]);
        clean
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| name == "PATH" || name == "RUST_LOG"));
        let mut command = wrapped(clean, inner);
        // A group of its own, so that Ctrl-C reaches only us and the labs can still be removed.
        log_to(command.process_group(0), &log(&self.dir, name))?;
        let child = spawn(&self.dir, name, &mut command)?;
        self.services.push(Service { name, command, child });
        Ok(())
    }

    /// Waits for `ready`, but not for a process that has ended.
    pub fn wait_for<T>(
        &mut self,
        mut ready: impl FnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        poll(|| match self.check() {
            Ok(()) => ready().map(Ok),
            Err(ended) => Ok(Err(ended)),
        })?
    }

    fn check(&mut self) -> anyhow::Result<()> {
        for Service { name, child, .. } in &mut self.services {
            if child.try_wait()?.is_some() {
                let log = log(&self.dir, name);
                let text = fs::read_to_string(&log)?;
                bail!(
                    "{name} ended: {} (see {})",
                    text.lines().last().unwrap_or_default(),
                    log.display()
                );
            }
        }
        Ok(())
    }

    pub fn restart_the_dead(&mut self) -> anyhow::Result<()> {
        for Service { name, command, child } in &mut self.services {
            if let Some(status) = child.try_wait()? {
                eprintln!(
                    "{name} ended ({status}); restarting it. See {}",
                    log(&self.dir, name).display()
                );
                std::thread::sleep(std::time::Duration::from_millis(500));
                *child = spawn(&self.dir, name, command)?;
            }
        }
        Ok(())
    }

    /// Stops the services that `which` picks, last started first.
    pub fn stop(&mut self, which: impl Fn(&str) -> bool) {
        let picked: Vec<_> = self.services.extract_if(.., |service| which(service.name)).collect();
        for Service { name, mut child, .. } in picked.into_iter().rev() {
            if let Ok(None) = child.try_wait() {
                let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGINT);
                let _ = child.wait();
            }
            let _ = fs::remove_file(pid_file(&self.dir, name));
        }
    }
}

fn log(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("log/{name}.log"))
}

fn pid_file(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("run/{name}.pid"))
}

fn spawn(dir: &Path, name: &str, command: &mut Command) -> anyhow::Result<Child> {
    let child = command.spawn().with_context(|| format!("starting {name}"))?;
    crate::files::write(&pid_file(dir, name), &format!("{}\n", child.id()), 0o644)?;
    Ok(child)
}
