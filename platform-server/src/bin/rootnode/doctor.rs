//! `rootnode doctor`: the server's health and each lab host's own checks, as one report.

use rootnode_doctor::{Check, Status};

use crate::{
    Context,
    client::{Client, escaped, with_query},
    exit::Exit,
    screen::text,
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
        screen.show(&serde_json::to_value(&checks)?, |_| rootnode_doctor::table(&checks))?;
        anyhow::ensure!(checks.iter().all(|check| check.status != Status::Fail), "A check failed.");
        Ok(())
    }

    fn checks(&self, client: &Client) -> anyhow::Result<Vec<Check>> {
        if let Some(host) = &self.host {
            return self.of_host(client, host);
        }
        let hosts = client.list("/hosts")?;
        let mut checks = vec![match client.get("/health") {
            Ok(health) if health["policy_error"].is_null() => Check::pass(
                "server",
                "It takes the key, and PostgreSQL and the policy are in order",
            ),
            Ok(health) => Check::fail("server", text(&health["policy_error"]), ON_THE_PLATFORM),
            Err(error) => Check::fail("server", format!("{error:#}"), ON_THE_PLATFORM),
        }];
        for host in hosts.iter().filter(|host| host["enabled"] == true) {
            checks.extend(self.of_host(client, &text(&host["lab_host_id"]))?);
        }
        Ok(checks)
    }

    /// Each id starts with the host's, since a fix is for that machine alone.
    fn of_host(&self, client: &Client, host: &str) -> anyhow::Result<Vec<Check>> {
        let planned = self.planned_labs.map(|labs| labs.to_string());
        let path = format!("/hosts/{}/doctor", escaped(host));
        let checks = match client.get(&with_query(&path, &[("planned_labs", planned.as_deref())])) {
            Err(error) if Exit::of(&error) == Exit::Unavailable => {
                vec![Check::fail("agent", format!("{error:#}"), ON_THE_PLATFORM)]
            }
            answer => serde_json::from_value(answer?)?,
        };
        let named = |check: Check| Check { id: format!("{host}/{}", check.id), ..check };
        Ok(checks.into_iter().map(named).collect())
    }
}
