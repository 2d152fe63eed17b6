//! One VM on the sealed LAN. QEMU and every `ssh` run on the outside's machine, and end with it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use rootnode_doctor::quote;
use rootnode_tests::{
    command::{build_dir, command},
    wait::{until, until_ok},
    world::{LAN, Machine},
};

/// What `images.sh` built.
pub fn image(name: &str) -> PathBuf {
    build_dir().with_file_name("vm").join(name)
}

/// Some machines have `/dev/kvm` and no processor support behind it.
fn has_kvm() -> bool {
    let flags = fs::read_to_string("/proc/cpuinfo").unwrap();
    flags.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && File::options().write(true).open("/dev/kvm").is_ok()
}

pub struct Vm {
    outside: Arc<Machine>,
    pub name: &'static str,
    pub address: String,
}

impl Vm {
    /// `drives` are QEMU's options for the disks after the first. Nothing is written to an image.
    pub fn start(
        outside: &Arc<Machine>,
        name: &'static str,
        address: &str,
        memory_mb: u32,
        drives: &[String],
    ) -> Self {
        outside.sh(&format!("ip tuntap add {name} mode tap; ip link set {name} master lan up"));
        let processor = if has_kvm() { "kvm -cpu host" } else { "tcg -cpu Westmere" };
        let octet = address.rsplit('.').next().unwrap();
        let options = format!(
            "-accel {processor} -machine q35 -smp 2 -m {memory_mb} -snapshot -nodefaults -display none \
             -serial stdio -device virtio-rng-pci -netdev tap,id=lan,ifname={name},script=no,downscript=no \
             -device virtio-net-pci,netdev=lan,mac=02:00:00:00:77:{octet}"
        );
        let mut qemu = command("qemu-system-x86_64", options.split(' '));
        qemu.arg("-kernel").arg(image("debian.kernel")).arg("-initrd").arg(image("debian.initrd"));
        qemu.arg("-append").arg(format!(
            "root=/dev/vda console=ttyS0 quiet mitigations=off net.ifnames=0 systemd.hostname={name} \
             ip={address}::{LAN}:255.255.255.0::eth0:off"
        ));
        for drive in [&format!("file={}", image("debian.img").display())].into_iter().chain(drives)
        {
            qemu.args(["-drive", &format!("{drive},format=raw,if=virtio")]);
        }
        outside.start(name, &qemu);
        Self { outside: outside.clone(), name, address: address.into() }
    }

    pub fn wait_until_booted(&self) {
        until_ok(self.name, || self.try_sh("true"));
        self.sh(&format!(
            "systemctl is-system-running --wait || {{ systemctl --failed; false; }}
             echo nameserver {LAN} >/etc/resolv.conf; echo 127.0.0.1 localhost {} >/etc/hosts",
            self.name
        ));
    }

    /// All but the command to run. Sessions share one connection, since a login is slow.
    pub fn ssh(&self) -> String {
        format!(
            "ssh -F none -i {} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR \
             -o ConnectTimeout=30 -o ServerAliveInterval=10 -o ServerAliveCountMax=12 \
             -o ControlMaster=auto -o ControlPersist=yes -o ControlPath=/run/{}.ssh root@{}",
            quote(image("key")),
            self.name,
            self.address
        )
    }

    fn remote(&self, script: &str) -> String {
        let script = format!("export DEBIAN_FRONTEND=noninteractive\n{script}");
        format!("bash -euo pipefail -c {}", shell_word(&script))
    }

    /// As root, in root's home.
    pub fn try_sh(&self, script: &str) -> anyhow::Result<String> {
        self.outside.run(&self.command(script, "/dev/null".as_ref()))
    }

    fn command(&self, script: &str, input: &Path) -> Command {
        let line = format!(r#"exec {} "$0" <"$1""#, self.ssh());
        let mut shell = command("bash", ["-c", &line, &self.remote(script)]);
        shell.arg(input);
        shell
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap()
    }

    /// With a file of the test's as its input.
    #[track_caller]
    pub fn feed(&self, input: &Path, script: &str) -> String {
        self.outside.run(&self.command(script, input)).unwrap()
    }

    #[track_caller]
    pub fn write(&self, path: &str, text: &str) {
        self.sh(&format!("printf %s {} >{path}", shell_word(text)));
    }

    /// Makes a port of its loopback the same port of the outside's.
    pub fn forward(&self, port: u16) {
        self.outside.sh(&format!("{} -O forward -L {port}:127.0.0.1:{port}", self.ssh()));
    }

    pub fn reboot(&self) {
        let boot = || self.try_sh("cat /proc/sys/kernel/random/boot_id").ok();
        let before = boot();
        // The connection may end before the answer comes.
        let _ = self.try_sh("systemctl reboot");
        until("a new boot", boot, |now| now.is_some() && *now != before);
        self.wait_until_booted();
    }

    /// The main process of each unit, which must be running.
    pub fn pids(&self, units: &str) -> String {
        let pids = self.sh(&format!("systemctl show --property=MainPID --value {units}"));
        assert!(!pids.lines().any(|pid| pid == "0"), "{units}: {pids}");
        pids
    }
}

/// Unlike the doctor's quoting, it keeps line breaks.
pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
