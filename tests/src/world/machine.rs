//! A machine of the test world: its own network, mounts and processes.
//!
//! Its process 1 waits on a pipe from the test. However the test ends, the kernel then ends every
//! process of the machine, and its mounts and interfaces go with them.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use nix::{
    sched::{CloneFlags, setns},
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::command::{build_dir, command, log_to, run, wrapped};

/// `/run` and changes to `/etc` are the machine's own. `/run/bin` has our programs, where users
/// other than root can reach them.
const BOOT: &str = r#"
set -e
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/etc /run/work /run/bin
mount --bind "$1" /run/bin
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work /etc
rm -rf /etc/resolv.conf /etc/docker/*
echo "nameserver $2" >/etc/resolv.conf
ip link set lo up
echo booted
read -r _
"#;

fn in_namespace<T: Send>(namespace: impl AsFd + Send, work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = scope.spawn(move || {
            setns(namespace, CloneFlags::empty()).expect("entering a namespace");
            work()
        });
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// A network namespace, of a machine or of a lab.
pub struct Network(File);

impl Network {
    pub fn open(path: &str) -> Self {
        Self(File::open(path).expect("the namespace exists"))
    }

    /// Runs `work` on a thread inside. Sockets and threads that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        in_namespace(&self.0, work)
    }
}

pub struct Machine {
    pub dir: PathBuf,
    pub network: Arc<Network>,
    holder: Child,
    services: Mutex<HashMap<String, Child>>,
}

impl Machine {
    pub fn boot(dir: &Path) -> Self {
        fs::create_dir_all(dir).expect("making the machine's directory");
        let namespaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
        let mut holder = command("unshare", namespaces)
            .args(["bash", "-c", BOOT, "init"])
            .arg(build_dir())
            .arg(super::addresses::LAN)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("running unshare");
        let mut line = String::new();
        let _ = BufReader::new(holder.stdout.take().expect("a pipe")).read_line(&mut line);
        assert_eq!(
            line, "booted\n",
            "these tests make namespaces, which needs root: use tests/run.sh"
        );
        let network = Arc::new(Network::open(&format!("/proc/{}/ns/net", holder.id())));
        Self { dir: dir.into(), network, holder, services: Mutex::default() }
    }

    /// Replaces our programs with those in `dir`, as a package would. Those that run go on as they are.
    pub fn install(&self, dir: &Path) {
        let mut mount = command("mount", ["--bind"]);
        self.run(mount.arg(dir).arg("/run/bin")).expect("mounting the programs");
    }

    /// A process that is in the machine's network and mounts, as the test sees it.
    pub fn pid(&self) -> u32 {
        self.holder.id()
    }

    /// One of the machine's own paths, as the test can reach it.
    pub fn path(&self, absolute: &str) -> String {
        format!("/proc/{}/root{absolute}", self.pid())
    }

    fn launch<T: Send>(&self, inner: &Command, how: impl FnOnce(&mut Command) -> T + Send) -> T {
        let mut enter =
            command("nsenter", ["--net", "--mount", "--target", &self.pid().to_string(), "--"]);
        enter.env_clear().envs(std::env::vars().filter(|(name, _)| name == "PATH"));
        let mut command = wrapped(enter, inner);
        // Joining the process namespace here, and not in nsenter, keeps the program our own child.
        let processes = File::open(format!("/proc/{}/ns/pid_for_children", self.pid()));
        in_namespace(processes.expect("the machine is up"), || how(&mut command))
    }

    pub fn run(&self, command: &Command) -> anyhow::Result<String> {
        self.launch(command, run)
    }

    pub fn try_sh(&self, script: &str) -> anyhow::Result<String> {
        self.run(&command("bash", ["-euo", "pipefail", "-c", script]))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).expect("the script succeeds")
    }

    fn services(&self) -> MutexGuard<'_, HashMap<String, Child>> {
        self.services.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a service that logs to `<name>.log`. One that runs under this name is killed first.
    pub fn start(&self, name: &str, command: &Command) {
        self.stop(name, Signal::SIGKILL);
        let log = self.dir.join(format!("{name}.log"));
        let child = self.launch(command, |command| log_to(command, &log)?.spawn());
        self.services().insert(name.into(), child.expect("starting a service"));
    }

    pub fn service_pid(&self, name: &str) -> Pid {
        Pid::from_raw(self.services()[name].id() as i32)
    }

    /// The most memory that a service has held, in MiB.
    pub fn peak_memory(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.service_pid(name)));
        let status = status.expect("it runs");
        let mut words = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
        words.nth(1).and_then(|kib| kib.parse::<u64>().ok()).expect("a size") / 1024
    }

    /// Signals a service and waits for its end. True if it ran, and ended with success.
    pub fn stop(&self, name: &str, signal: Signal) -> bool {
        let Some(mut child) = self.services().remove(name) else { return false };
        let _ = kill(Pid::from_raw(child.id() as i32), signal);
        child.wait().is_ok_and(|status| status.success())
    }

    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(format!("{name}.log"))).unwrap_or_default()
    }

    /// Pulls the plug.
    pub fn halt(&mut self) {
        drop(self.holder.stdin.take());
        // Process 1 does not end before the children that we hold are reaped.
        for (_, mut child) in self.services().drain() {
            let _ = child.wait();
        }
        let _ = self.holder.wait();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.halt();
    }
}
