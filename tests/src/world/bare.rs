//! Two machines with nothing of ours on them, on which packages can be installed.
//!
//! Each has `/usr` and `/var` of its own, no package source, and a stand-in for `systemctl`. They
//! are as `apt-get install postgresql` and `apt-get install docker.io` leave a VM: both run.

use std::path::Path;

use super::{LAN, Machine, PLATFORM, Scratch, host_address, plug_in, remove_cgroup};

/// `/var/tmp` stays the real one, since the world's directory is there.
const OWN_DISK: &str = r#"
mkdir /run/var-tmp; mount --bind /var/tmp /run/var-tmp
for dir in usr var; do
  mkdir -p /run/disk/$dir/{upper,work}
  mount -t overlay overlay -o lowerdir=/$dir,upperdir=/run/disk/$dir/upper,workdir=/run/disk/$dir/work /$dir
done
mount --bind /run/var-tmp /var/tmp
mkdir -p /run/disk/nothing /run/standin-systemctl /run/lock
mount --bind /run/disk/nothing /etc/apt/sources.list.d
rm -f /etc/apt/sources.list /var/lib/man-db/auto-update
mount -t tmpfs tmpfs /var/lib/apt/lists
cp /run/bin/standin-systemctl /usr/bin/systemctl
"#;

const FRESH_POSTGRES: &str = r#"
for dir in /etc/postgresql /var/lib/postgresql; do mount -t tmpfs -o mode=755,uid=$(id -u postgres) tmpfs $dir; done
pg_createcluster --start "$(ls /usr/lib/postgresql | sort -n | tail -1)" main -- --no-sync >/run/pg.log 2>&1
"#;

pub struct BareWorld {
    pub platform: Machine,
    pub host: Machine,
    _outside: Machine,
    dir: Scratch,
}

impl BareWorld {
    /// The platform knows the lab host as `lab1.example.org`.
    pub fn boot() -> Self {
        let dir = Scratch::new();
        let outside = Machine::boot(&dir.path().join("outside"));
        outside.sh(&format!(
            "ip link add lan type bridge; ip link set lan up; ip address add {LAN}/24 dev lan"
        ));
        let machine = |name: &str, address: &str| {
            let machine = Machine::boot(&dir.path().join(name));
            plug_in(&outside, &machine, address);
            machine.sh(OWN_DISK);
            machine.sh(&format!("ln -s {} /run/standin-systemctl/logs", machine.dir.display()));
            machine
        };
        let (platform, host) = (machine("platform", PLATFORM), machine("host", &host_address(1)));
        let world = Self { platform, host, _outside: outside, dir };
        world.platform.sh(FRESH_POSTGRES);
        world.platform.sh(&format!(
            "mkdir -p /run/systemd/system; echo '{} lab1.example.org' >>/etc/hosts",
            host_address(1)
        ));
        // Docker reads /etc/docker/daemon.json, and these flags only keep it apart from others.
        world.host.sh(&format!(
            "mkdir -p /run/systemd/system
             printf '%s\\n' Type=notify 'ExecStart=dockerd --storage-driver overlay2 --data-root {}/docker \
               --cgroup-parent /{} --exec-opt native.cgroupdriver=cgroupfs' >/run/systemd/system/docker.service
             systemctl start docker",
            world.host.dir.display(),
            world.cgroup()
        ));
        world
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn cgroup(&self) -> String {
        self.dir().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Drop for BareWorld {
    fn drop(&mut self) {
        self.host.halt();
        remove_cgroup(&self.cgroup());
    }
}
