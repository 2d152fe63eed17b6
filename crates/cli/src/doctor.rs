//! `rootnode doctor`: the server's health and each lab host's own checks, as one report.

use rootnode_api::{DoctorQuery, Health, Host};
use rootnode_doctor::{Check, Status};

use crate::{
    client::{Client, escaped, with_query},
    context::Context,
    exit::Exit,
    terminal::while_spinning,
};

/// The API shows only that something is wrong. This finds the cause, on the machine itself.
const ON_THE_PLATFORM: &str = "# On the platform:\nplatform-server doctor";

#[derive(clap::Args)]
pub struct Options {
    /// Check only this lab host. The default is the server and every enabled host.
    host: Option<String>,
    /// How many labs one host is meant to run at once. The default is 30.
    #[arg(long, env = "ROOTNODE_PLANNED_LABS")]
    planned_labs: Option<u32>,
}

impl Options {
    pub fn run(self, Context { client, screen, .. }: &Context) -> anyhow::Result<()> {
        let checks = while_spinning("Checking", || self.checks(client))?;
        screen.show(&checks, |_| rootnode_doctor::table(&checks))?;
        anyhow::ensure!(checks.iter().all(|check| check.status != Status::Fail), "A check failed.");
        Ok(())
    }

    fn checks(&self, client: &Client) -> anyhow::Result<Vec<Check>> {
        if let Some(host) = &self.host {
            return self.of_host(client, host);
        }
        let hosts = client.list::<Host>("/hosts")?;
        let mut checks =
            vec![match client.get::<Health>("/health").map(|health| health.policy_error.clone()) {
                Ok(None) => Check::pass(
                    "server",
                    "It takes the key, and PostgreSQL and the policy are in order",
                ),
                Ok(Some(problem)) => Check::fail("server", problem, ON_THE_PLATFORM),
                Err(error) => Check::fail("server", format!("{error:#}"), ON_THE_PLATFORM),
            }];
        for host in hosts.iter().filter(|host| host.enabled) {
            checks.extend(self.of_host(client, &host.lab_host_id)?);
        }
        Ok(checks)
    }

    /// Each id starts with the host's, since a fix is for that machine alone.
    fn of_host(&self, client: &Client, host: &str) -> anyhow::Result<Vec<Check>> {
        let query = DoctorQuery { planned_labs: self.planned_labs };
        let path = format!("/hosts/{}/doctor", escaped(host));
        let checks = match client.get::<Vec<Check>>(&with_query(&path, &query)) {
            Err(error) if Exit::of(&error) == Exit::Unavailable => {
                vec![Check::fail("agent", format!("{error:#}"), ON_THE_PLATFORM)]
            }
            answer => answer?.to_vec(),
        };
        let named = |check: Check| Check { id: format!("{host}/{}", check.id), ..check };
        Ok(checks.into_iter().map(named).collect())
    }
}
