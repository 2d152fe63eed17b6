//! Stands in for `systemctl` on a machine of the test world, where systemd does not run.
//!
//! It runs a unit's own `ExecStart` with its user, environment files, directories, capabilities
//! and read-only file system, and waits for `READY=1`. It applies no other setting.

use std::{
    env, fs,
    os::unix::{fs::PermissionsExt, net::UnixDatagram},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rootnode_tests::{
    command::{command, log_to, run},
    wait::poll,
};

/// Only a machine of the test world has it. `logs` in it leads to that machine's directory.
const STATE: &str = "/run/standin-systemctl";
/// They change the kernel that all machines share, so they are never run.
const KERNEL_UNITS: [&str; 2] = ["systemd-modules-load", "systemd-sysctl"];
/// `ProtectSystem=strict`, for the file systems that a machine has of its own.
const PROTECT: &str = r#"for dir in $1; do mount --bind "$dir" "$dir"; done; shift
for dir in /etc /usr /var; do mount -o remount,bind,ro "$dir"; done; exec "$@""#;

fn main() -> anyhow::Result<()> {
    ensure!(Path::new(STATE).is_dir(), "this is not a machine of the test world");
    let words: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let now = env::args().any(|word| word == "--now");
    let (verb, names) = words.split_first().context("no verb")?;
    for name in names.iter().filter(|name| !KERNEL_UNITS.contains(&name.as_str())) {
        let unit = Unit::load(name)?;
        match verb.as_str() {
            "enable" | "disable" if !now => {}
            "start" | "enable" => unit.start()?,
            "stop" | "disable" => unit.stop()?,
            "try-restart" if unit.pid().is_none() => {}
            "restart" | "try-restart" => unit.stop().and_then(|()| unit.start())?,
            "show" => println!("{}", unit.pid().map_or(0, Pid::as_raw)),
            _ => bail!("{verb} has no stand-in"),
        }
    }
    Ok(())
}

struct Unit {
    name: String,
    text: String,
}

impl Unit {
    fn load(name: &str) -> anyhow::Result<Self> {
        let read = |dir| fs::read_to_string(format!("{dir}/systemd/system/{name}.service"));
        let text = read("/run").or_else(|_| read("/usr/lib")).context("no such unit")?;
        Ok(Self { name: name.into(), text })
    }

    fn words(&self, key: &str) -> Vec<&str> {
        let values = self.text.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        values.flat_map(str::split_whitespace).collect()
    }

    fn file(&self, extension: &str) -> PathBuf {
        format!("{STATE}/{}.{extension}", self.name).into()
    }

    fn pid(&self) -> Option<Pid> {
        let pid: i32 = fs::read_to_string(self.file("pid")).ok()?.parse().ok()?;
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        (!line.is_empty()).then(|| Pid::from_raw(pid))
    }

    fn stop(&self) -> anyhow::Result<()> {
        let Some(pid) = self.pid() else { return Ok(()) };
        kill(pid, Signal::SIGTERM)?;
        let ended =
            poll(|| if Path::new(&format!("/proc/{pid}")).exists() { Err(()) } else { Ok(()) });
        ended.map_err(|()| anyhow!("{} ignores SIGTERM", self.name))
    }

    fn start(&self) -> anyhow::Result<()> {
        if self.pid().is_some() {
            return Ok(());
        }
        ensure!(self.words("Type") == ["notify"], "{} is not Type=notify", self.name);
        let _ = fs::remove_file(self.file("notify"));
        let socket = UnixDatagram::bind(self.file("notify"))?;
        fs::set_permissions(self.file("notify"), fs::Permissions::from_mode(0o666))?;
        socket.set_read_timeout(Some(Duration::from_millis(50)))?;

        let log = PathBuf::from(format!("{STATE}/logs/{}.log", self.name));
        let mut child = log_to(&mut self.command()?, &log)?.spawn()?;
        fs::write(self.file("pid"), child.id().to_string())?;
        let ready = poll(|| {
            let mut message = [0; 256];
            let length = socket.recv(&mut message).unwrap_or_default();
            if message[..length].split(|byte| *byte == b'\n').any(|line| line == b"READY=1") {
                return Ok(true);
            }
            child.try_wait().ok().flatten().map(|_| false).ok_or(())
        });
        ensure!(ready == Ok(true), "{} sent no READY=1:\n{}", self.name, fs::read_to_string(log)?);
        Ok(())
    }

    fn command(&self) -> anyhow::Result<Command> {
        let user = self.words("User").pop().unwrap_or("root");
        let mut writable: Vec<_> =
            self.words("ReadWritePaths").into_iter().map(String::from).collect();
        for (key, parent) in [("RuntimeDirectory", "/run"), ("StateDirectory", "/var/lib")] {
            for dir in self.words(key).iter().map(|dir| format!("{parent}/{dir}")) {
                let mode = self.words(&format!("{key}Mode")).pop().unwrap_or("0755");
                run(&mut command("install", ["-d", "-o", user, "-m", mode, &dir]))?;
                writable.push(dir);
            }
        }

        let mut service = command("env", ["-C", "/"]);
        if self.words("ProtectSystem") == ["strict"] {
            service.args(["unshare", "--mount", "--propagation=unchanged", "sh", "-ec", PROTECT]);
            service.args(["sh", &writable.join(" ")]);
        }
        service.args(["setpriv", "--reuid", user, "--regid", user, "--init-groups"]);
        if self.words("NoNewPrivileges") == ["yes"] {
            service.arg("--no-new-privs");
        }
        for (key, flag) in [
            ("CapabilityBoundingSet", "--bounding-set"),
            ("AmbientCapabilities", "--inh-caps"),
            ("AmbientCapabilities", "--ambient-caps"),
        ] {
            if self.text.contains(&format!("\n{key}=")) {
                let kept = self.words(key).concat().replace("CAP_", ",+").to_lowercase();
                service.arg(format!("{flag}=-all{kept}"));
            }
        }
        service.args(self.words("ExecStart")).env_clear().env("PATH", "/usr/sbin:/usr/bin");
        service.env("NOTIFY_SOCKET", self.file("notify"));
        for file in self.words("EnvironmentFile") {
            let text = fs::read_to_string(file).with_context(|| format!("reading {file}"))?;
            let lines = text.lines().filter(|line| !line.starts_with('#'));
            for (name, value) in lines.filter_map(|line| line.split_once('=')) {
                service.env(name, value.trim_matches(['"', '\'']));
            }
        }
        Ok(service)
    }
}
