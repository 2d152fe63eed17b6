//! The stack's directory.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::{OpenOptionsExt, chown},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Context;
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
    sys::stat::{Mode, umask},
};
use rand::distr::{Alphanumeric, SampleString};
use rootnode_certs::{Authority, Role};
use rootnode_tests::command::build_dir;

pub const HOST_ID: &str = "dev-local";
const NONE: Option<&str> = None;

pub struct Files {
    pub dir: PathBuf,
    /// Shows `config`, `postgres` and `bin` to PostgreSQL and the proxy, which do not run as root
    /// and may not be able to enter a home directory. It exists only for the stack's processes.
    pub view: PathBuf,
    pub installation: String,
}

impl Files {
    pub fn prepare(dir: &Path) -> anyhow::Result<Self> {
        umask(Mode::from_bits_truncate(0o022));
        let dir = std::path::absolute(dir)?;
        for name in ["", "config", "log", "postgres", "run"] {
            let path = dir.join(name);
            if !path.exists() {
                fs::create_dir_all(&path).with_context(|| format!("making {}", path.display()))?;
                give_to_caller(&path)?;
            }
        }
        let installation = format!("dev-{}", secret(&dir, "installation")?[..8].to_lowercase());
        let files = Self {
            view: Path::new("/run").join(format!("rootnode-{installation}")),
            dir,
            installation,
        };
        for (name, content) in [
            ("config/resource-policy.yaml", include_str!("resource-policy.yaml")),
            ("config/allowlist.conf", include_str!("../../../../egress-proxy/allowlist.conf")),
        ] {
            if !files.dir.join(name).exists() {
                write(&files.dir.join(name), content, 0o644)?;
            }
        }
        files.issue_certificates()?;
        files.mount_view().context("making a private mount namespace")?;
        Ok(files)
    }

    /// New ones for each run, so none ever expires.
    fn issue_certificates(&self) -> anyhow::Result<()> {
        let (pki, expires) =
            (self.dir.join("pki"), SystemTime::now() + Duration::from_secs(365 * 86400));
        let roles = [Role::Controller, Role::Gateway, Role::Host(HOST_ID.parse()?)];
        let stems = roles.iter().map(Role::file_stem).chain(["ca".into()]);
        let files: Vec<_> = stems
            .flat_map(|stem| ["crt", "key"].map(|e| pki.join(format!("{stem}.{e}"))))
            .collect();
        files.iter().for_each(|file| drop(fs::remove_file(file)));
        let ca = Authority::create(&pki, expires)?;
        for role in roles {
            ca.issue(&role, &[[127, 0, 0, 1].into()], expires)?.save(&pki, &role.file_stem())?;
        }
        files.iter().chain([&pki]).try_for_each(|path| give_to_caller(path))
    }

    fn mount_view(&self) -> anyhow::Result<()> {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
        fs::create_dir_all(&self.view)?;
        mount(Some("tmpfs"), &self.view, Some("tmpfs"), MsFlags::empty(), Some("mode=755"))?;
        let sources = [
            ("config", self.dir.join("config")),
            ("postgres", self.dir.join("postgres")),
            ("bin", build_dir()),
        ];
        for (name, source) in sources {
            fs::create_dir(self.view.join(name))?;
            mount(Some(&source), &self.view.join(name), NONE, MsFlags::MS_BIND, NONE)?;
        }
        fs::create_dir(self.view.join("proxy"))?;
        let nobody = nix::unistd::User::from_name("nobody")?.context("there is no user nobody")?;
        Ok(chown(self.view.join("proxy"), Some(nobody.uid.as_raw()), None)?)
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let _ = umount2(&self.view, MntFlags::MNT_DETACH);
        let _ = fs::remove_dir(&self.view);
    }
}

/// A random text that stays the same from run to run.
pub fn secret(dir: &Path, name: &str) -> anyhow::Result<String> {
    let path = dir.join("run").join(name);
    if !path.exists() {
        write(&path, &Alphanumeric.sample_string(&mut rand::rng(), 32), 0o600)?;
    }
    Ok(fs::read_to_string(path)?)
}

/// Replaces a file in one step, so that whoever waits for it never reads half.
pub fn write(path: &Path, content: &str, mode: u32) -> anyhow::Result<()> {
    let next = path.with_extension("next");
    let _ = fs::remove_file(&next);
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&next)?
        .write_all(content.as_bytes())?;
    give_to_caller(&next)?;
    fs::rename(next, path).with_context(|| format!("writing {}", path.display()))
}

/// Under sudo, the files that a developer reads and edits are theirs.
fn give_to_caller(path: &Path) -> anyhow::Result<()> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    Ok(chown(path, id("SUDO_UID"), id("SUDO_GID"))?)
}
