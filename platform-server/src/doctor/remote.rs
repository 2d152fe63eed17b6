//! Asks an agent for its checks. A student may own the host, so the answer is bounded and cleaned.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use anyhow::{Context, bail, ensure};
use rootnode_doctor::Check;
use rootnode_platform::{dial::explain, text::clean};
use rootnode_proto::labhost::{
    self, CanaryRequest, CheckStatus, DescribeRequest, DoctorRequest, LabSpec,
};
use tokio::time::timeout;

use crate::{
    config::{Policy, Template},
    hosts::{self, Address, Agent},
};

/// Several times what an agent has.
const MAX_CHECKS: usize = 64;
const MAX_ID: usize = 40;
/// Resources for a failed lab's last log lines.
const MAX_TEXT: usize = 4096;
/// Several missed heartbeats. It also bounds an answer whose headers came and whose body does not.
const SILENCE: Duration = Duration::from_secs(20);
/// Far less than an agent leaves, and enough that a flood of them costs nothing.
const BETWEEN_HEARTBEATS: Duration = Duration::from_millis(50);
/// What a canary may take beyond its startup budgets: a pull, its command and the removal.
const CANARY_ALLOWANCE: Duration = Duration::from_secs(45 * 60);
/// A shorter value, such as `1` or `true`, is no secret and is part of many words.
const MIN_MASKED_LEN: usize = 6;

pub fn needs(policy: Option<&Policy>, planned_labs: u32) -> DoctorRequest {
    let specs = || policy.iter().flat_map(|policy| policy.templates.values()).map(|t| &t.spec);
    let images: BTreeSet<_> = specs().map(|spec| spec.image.clone()).collect();
    let privileged = specs().any(|spec| spec.privileged);
    let nested = specs().any(|spec| spec.nested);
    DoctorRequest { images: images.into_iter().collect(), privileged, nested, planned_labs }
}

pub async fn examine(address: &Address, needs: DoctorRequest) -> anyhow::Result<Vec<Check>> {
    let mut agent = hosts::connect(address).await?;
    let version = spec_version(agent.clone());
    let (answer, version) = tokio::join!(timeout(SILENCE, agent.doctor(needs)), version);
    let answer = answer.ok().context("the agent went silent")?;
    let mut checks = vet(answer.map_err(explain)?.into_inner().checks)?;
    if version? < LabSpec::VERSION {
        let detail = "the agent needs an upgrade, and gets no lab whose template has a newer key";
        let fix = "# Install the platform's version of rootnode-lab-host. Then, between classes:\n\
                   systemctl restart egress-proxy labhost-agent";
        checks.push(Check::warn("version", detail, fix));
    }
    Ok(checks)
}

async fn spec_version(mut agent: Agent) -> anyhow::Result<u32> {
    let info = agent.describe(DescribeRequest {}).await.map_err(explain)?.into_inner();
    Ok(info.spec_version.max(LabSpec::FIRST_VERSION))
}

pub async fn canary(address: &Address, template: &Template) -> anyhow::Result<Vec<Check>> {
    let spec = &template.spec;
    let request =
        CanaryRequest { spec: Some(spec.clone()), command: template.canary_command.clone() };
    let mut agent = hosts::connect(address).await?;
    let honoured = spec.version() <= spec_version(agent.clone()).await?;
    ensure!(honoured, "the agent needs an upgrade for a key that the template sets");
    let mut answers = agent.canary(request).await.map_err(explain)?.into_inner();
    let last = async {
        loop {
            let answer = timeout(SILENCE, answers.message()).await.ok();
            let answer = answer.context("the agent went silent")?.map_err(explain)?;
            let checks = answer.context("the agent gave no result")?.checks;
            if !checks.is_empty() {
                return anyhow::Ok(checks);
            }
            tokio::time::sleep(BETWEEN_HEARTBEATS).await;
        }
    };
    // The two labs may have to boot one after the other.
    let deadline = 2 * spec.startup_budget() + CANARY_ALLOWANCE;
    let mut checks = timeout(deadline, last).await.ok().context("the canary never ended")??;
    checks.iter_mut().for_each(|check| mask(&mut check.detail, spec));
    vet(checks)
}

/// A lab's output may repeat what its template gave it.
fn mask(text: &mut String, spec: &LabSpec) {
    let values = spec.env.values().chain(spec.files.values()).chain([&spec.health_contains]);
    let lines = values.flat_map(|value| value.lines()).map(str::trim);
    let mut values: Vec<_> = lines.filter(|value| value.len() >= MIN_MASKED_LEN).collect();
    // Masking a user's name first would hide from us the URL that holds it and a password.
    values.sort_by_key(|value| Reverse(value.len()));
    for value in values {
        *text = text.replace(value, "***");
    }
}

fn vet(checks: Vec<labhost::Check>) -> anyhow::Result<Vec<Check>> {
    ensure!((1..=MAX_CHECKS).contains(&checks.len()), "the agent sent {} checks", checks.len());
    // Direction marks and other invisible characters could make a fix read as what it is not.
    let text = |raw: &str| {
        clean(raw, MAX_TEXT).replace(|c: char| !c.is_ascii() && !c.is_alphanumeric(), "?")
    };
    let vetted = checks.into_iter().map(|raw| {
        let plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        let named = (1..=MAX_ID).contains(&raw.id.len()) && raw.id.bytes().all(plain);
        // Half a command may do something else than the whole, so a long fix is not cut.
        let fixable = (1..=MAX_TEXT).contains(&raw.fix.len());
        let detail = text(&raw.detail);
        Ok(match raw.status() {
            CheckStatus::Pass if named => Check::pass(&raw.id, detail),
            CheckStatus::Warn if named && fixable => Check::warn(&raw.id, detail, text(&raw.fix)),
            CheckStatus::Fail if named && fixable => Check::fail(&raw.id, detail, text(&raw.fix)),
            _ => bail!("the agent sent a malformed check"),
        })
    });
    vetted.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_answer_is_cleaned_or_refused() {
        let raw = labhost::Check::from(Check::fail("a", "\x1b[2J".repeat(9999), "ls\r\u{202e} é"));
        let check = vet(vec![raw.clone()]).unwrap().remove(0);
        assert!(check.detail.len() == MAX_TEXT && !check.detail.contains('\x1b'));
        assert_eq!(check.fix.unwrap(), "ls? é");
        for bad in [
            labhost::Check { id: "../../database".into(), ..raw.clone() },
            labhost::Check { status: 9, ..raw.clone() },
            labhost::Check { fix: String::new(), ..raw.clone() },
            labhost::Check { fix: "x".repeat(MAX_TEXT + 1), ..raw.clone() },
        ] {
            assert!(vet(vec![bad]).is_err());
        }
        assert!(vet(Vec::new()).is_err() && vet(vec![raw; MAX_CHECKS + 1]).is_err());
    }

    #[test]
    fn a_value_is_masked_whole_though_it_holds_another() {
        let url = "postgres://student:hunter2@db";
        let env = [("ACCOUNT", "student"), ("URL", url)].map(|(k, v)| (k.into(), v.into()));
        let mut text = format!("student cannot open {url}");
        mask(&mut text, &LabSpec { env: env.into(), ..Default::default() });
        assert_eq!(text, "*** cannot open ***");
    }
}
