//! `labhost-agent install`: puts a bundle's files in place, once the agent is known to accept them.

use std::{
    fs::{self, DirBuilder, File},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::{Args, FromArgMatches};
use rootnode_certs::{Bundle, tls::Files};
use tempfile::NamedTempFile;

use crate::{settings::Settings, status};

#[derive(Args)]
pub struct Command {
    /// The file that `platform-server add-host` wrote.
    bundle: PathBuf,
    /// Install it even if this machine is another host, or trusts another CA.
    #[arg(long)]
    replace: bool,
    /// Where the certificates go.
    #[arg(long, env = "ROOTNODE_PKI_DIR", default_value = "/etc/rootnode/pki")]
    pki_dir: PathBuf,
    /// Where the host's id and address go, for the agent's service to read.
    #[arg(long, default_value = "/etc/rootnode/host.env")]
    env_file: PathBuf,
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        let bundle = Bundle::read(&self.bundle)?;
        let (id, role) = (&bundle.lab_host_id, bundle.role());
        let (pki, env_file) = (path::absolute(&self.pki_dir)?, path::absolute(&self.env_file)?);
        ensure!(
            !pki.join("ca.key").exists(),
            "{} holds the CA's key, which no lab host may: install on a machine of its own",
            pki.display()
        );
        let id_line = format!("ROOTNODE_HOST_ID={id}");
        if !self.replace {
            let same_host =
                existing(&env_file)?.is_none_or(|env| env.lines().any(|l| l == id_line));
            ensure!(same_host, "this machine is another host: --replace makes it {id}");
            let ca = existing(&pki.join("ca.crt"))?;
            let same_ca = ca.is_none_or(|ca| bundle.shares_a_ca_with(ca.as_bytes()));
            ensure!(same_ca, "this machine trusts another CA: --replace makes it trust this one");
        }
        let offer = status::offer(&serving_as(id.as_str())?)?;

        // Drafts lie beside their places, so that each arrives whole by a rename.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&pki);
        let draft = made.and_then(|()| tempfile::tempdir_in(&pki));
        let draft = draft.with_context(|| format!("writing into {}", pki.display()))?;
        bundle.unpack(draft.path())?;
        let (new, old) = (Files::in_dir(draft.path(), &role), Files::in_dir(&pki, &role));
        new.server(&role).context("the bundle is refused, and nothing was changed")?;
        let env = format!(
            "# Written by labhost-agent install.\n{id_line}\nROOTNODE_AGENT_LISTEN={}\n\
             ROOTNODE_PKI_DIR=\"{}\"\n",
            bundle.listen,
            pki.display()
        );
        let env = draft_of(&env_file, &env);
        let env = env.with_context(|| format!("writing {}", env_file.display()))?;
        for (from, to) in [(new.ca, old.ca), (new.key, old.key), (new.certificate, old.certificate)]
        {
            fs::rename(from, &to).with_context(|| format!("writing {}", to.display()))?;
        }
        env.persist(&env_file)?;
        // The bundle is about to be deleted, and the key has no other copy.
        for dir in [pki, env_file.with_file_name("")] {
            let synced = File::open(&dir).and_then(|dir| dir.sync_all());
            synced.with_context(|| format!("writing into {}", dir.display()))?;
        }

        let cpus = f64::from(offer.milli_cpus) / 1000.0;
        println!(
            "Installed {id}. It offers labs {} MB of memory and {cpus} CPUs.",
            offer.memory_mb
        );
        println!("That is its capacity, unless the platform states less.");
        println!("Delete {}, which holds the host's key.", self.bundle.display());
        Ok(())
    }
}

fn existing(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("reading {}", path.display())),
    }
}

fn draft_of(path: &Path, text: &str) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// The settings that `serve` would have, so that both measure alike.
fn serving_as(id: &str) -> anyhow::Result<Settings> {
    let serve = Settings::augment_args(clap::Command::new("serve"));
    Ok(Settings::from_arg_matches(&serve.try_get_matches_from(["serve", "--host-id", id])?)?)
}
