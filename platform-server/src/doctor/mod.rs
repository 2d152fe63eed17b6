//! `platform-server doctor`: the platform's own checks, then each lab host's. It needs no running
//! server, and only `--canary` changes anything.

mod database;
mod files;
mod hosts;
pub mod remote;

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Context;
use futures::{StreamExt, stream};
use rootnode_doctor::{Check, Options};

use crate::{hosts::Address, settings::Settings};

/// A few dead hosts do not hold up the rest, and a fleet's canaries do not all pull at once.
const HOSTS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    options: Options,
    /// Also start real labs on each host, test them from inside, and remove them.
    #[arg(long)]
    canary: bool,
    /// The template for --canary [default: the policy's default_template]
    #[arg(long, requires = "canary")]
    template: Option<String>,
    #[command(flatten)]
    settings: Settings,
}

impl Command {
    pub fn run(self) -> ExitCode {
        self.options.report(self.examine())
    }

    async fn examine(&self) -> anyhow::Result<Vec<Check>> {
        let settings = &self.settings;
        let (policy_check, policy) = files::policy(&settings.policy_file());
        let canary = policy.as_ref().filter(|_| self.canary).map(|policy| {
            let name = self.template.as_ref().unwrap_or(&policy.default_template);
            policy.templates.get(name).context("--template names no template of the policy")
        });
        let canary = canary.transpose()?;
        let (database_checks, stored) = database::checks(&settings.database_url).await;
        let (seed_check, seeded) = files::seed(&settings.seed_file(), !stored.hosts.is_empty());
        let mut checks = vec![policy_check, seed_check, files::key(settings)];
        checks.extend(policy.as_ref().and_then(|p| files::privileged(&settings.policy_file(), p)));
        checks.extend(database_checks);

        // The seed comes last and wins, as it will at the server's next start.
        let addresses = stored.hosts.into_iter().chain(seeded.iter().map(Address::from));
        // A removed host is no longer trusted, and a canary would hand it a template.
        let addresses = addresses.filter(|address| !stored.removed.contains(&address.lab_host_id));
        let addresses: BTreeMap<_, _> = addresses.map(|a| (a.lab_host_id.clone(), a)).collect();
        let needs = remote::needs(policy.as_ref(), self.options.planned_labs);
        let seed_file = settings.seed_file();
        let each = addresses.values().map(|host| hosts::checks(host, &seed_file, &needs, canary));
        checks.extend(stream::iter(each).buffered(HOSTS_AT_ONCE).concat().await);
        Ok(checks)
    }
}
