//! `resource-policy.yaml`: the templates that labs are made from.

use std::{collections::BTreeMap, time::Duration};

use rootnode_gateway::path_pattern;
use rootnode_proto::labhost::LabSpec;
use serde::Deserialize;

use super::yaml;
use crate::domain::expiry::IdleRules;

const MINUTE: Duration = Duration::from_secs(60);
/// Keeps every date that is computed from a setting within PostgreSQL's range.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

pub const NAME_RULE: &str = "1 to 63 letters, digits, dots, _ and -";

/// For templates and cohorts.
pub fn is_name(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub struct Policy {
    pub reaper_interval: Duration,
    pub default_template: String,
    pub templates: BTreeMap<String, Template>,
}

pub struct Template {
    pub spec: LabSpec,
    /// What `doctor --canary` runs in a lab. Students' labs never see it.
    pub canary_command: Vec<String>,
    pub warm: u16,
    pub keep_max_mb: u32,
    pub keep_opened_late: bool,
    pub teardown_budget: Duration,
    pub idle: IdleRules,
    pub ignore_activity: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default, with = "humantime_serde")]
    reaper_interval: Option<Duration>,
    default_template: Option<String>,
    templates: BTreeMap<String, TemplateKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
struct TemplateKeys {
    image: String,
    nested: bool,
    privileged: bool,
    cap_add: Vec<String>,
    runtime: String,
    hostname: String,
    cpus: f64,
    memory_mb: u32,
    reserve_cpus: f64,
    reserve_memory_mb: Option<u32>,
    warm: u16,
    keep: Vec<String>,
    keep_max_mb: u32,
    keep_opened_late: bool,
    pids: u32,
    storage_mb: u32,
    port: u32,
    health: HealthKeys,
    ready_command: Vec<String>,
    canary_command: Vec<String>,
    env: BTreeMap<String, String>,
    files: BTreeMap<String, String>,
    proxy_env: bool,
    allow: Vec<String>,
    ignore_activity: Vec<String>,
    #[serde(with = "humantime_serde")]
    startup_budget: Duration,
    #[serde(with = "humantime_serde")]
    teardown_budget: Duration,
    #[serde(with = "humantime_serde")]
    stop_grace: Duration,
    #[serde(with = "humantime_serde")]
    probe_interval: Duration,
    #[serde(with = "humantime_serde")]
    silent_after: Duration,
    #[serde(with = "humantime_serde")]
    idle_after: Duration,
    #[serde(with = "humantime_serde")]
    abandoned_after: Option<Duration>,
    #[serde(with = "humantime_serde")]
    max_lifetime: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct HealthKeys {
    path: String,
    contains: String,
}

impl Default for TemplateKeys {
    fn default() -> Self {
        Self {
            image: String::new(),
            nested: false,
            privileged: false,
            cap_add: Vec::new(),
            runtime: String::new(),
            hostname: "lab".into(),
            cpus: 1.0,
            memory_mb: 2048,
            reserve_cpus: 0.0,
            reserve_memory_mb: None,
            warm: 0,
            keep: Vec::new(),
            keep_max_mb: Template::KEEP_MAX_MB,
            keep_opened_late: false,
            pids: 4096,
            storage_mb: 10240,
            port: 80,
            health: HealthKeys::default(),
            ready_command: Vec::new(),
            canary_command: Vec::new(),
            env: BTreeMap::new(),
            files: BTreeMap::new(),
            proxy_env: true,
            allow: Vec::new(),
            ignore_activity: Vec::new(),
            startup_budget: Template::STARTUP_BUDGET,
            teardown_budget: Template::TEARDOWN_BUDGET,
            stop_grace: Duration::from_secs(10),
            probe_interval: MINUTE / 2,
            silent_after: 5 * MINUTE,
            idle_after: 30 * MINUTE,
            abandoned_after: None,
            max_lifetime: None,
        }
    }
}

impl Policy {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let file: File = yaml::parse(text)?;
        let mut templates = BTreeMap::new();
        for (name, keys) in file.templates {
            if !is_name(&name) {
                let problem = format!("a template's name is {NAME_RULE}");
                return Err(yaml::error_at(text, &["templates", &name], problem));
            }
            let template = Template::new(keys).map_err(|(key, problem)| {
                yaml::error_at(text, &["templates", &name, key], problem)
            })?;
            templates.insert(name, template);
        }
        let names: Vec<_> = templates.keys().cloned().collect();
        let default_template = match (file.default_template, &names[..]) {
            (_, []) => return Err(yaml::error_at(text, &["templates"], "needs a template")),
            (Some(name), _) if names.contains(&name) => name,
            (None, [only]) => only.clone(),
            _ => {
                let problem = format!("must be one of {}", names.join(", "));
                return Err(yaml::error_at(text, &["default_template"], problem));
            }
        };
        let reaper_interval = file.reaper_interval.unwrap_or(MINUTE);
        if !(Duration::from_millis(100)..=LONGEST).contains(&reaper_interval) {
            return Err(yaml::error_at(text, &["reaper_interval"], "must be from 100ms to 10y"));
        }
        Ok(Self { reaper_interval, default_template, templates })
    }

    /// The default stands in for a template that has since been taken out of the file.
    pub fn teardown_budget(&self, template: &str) -> Duration {
        self.templates.get(template).map_or(Template::TEARDOWN_BUDGET, |t| t.teardown_budget)
    }

    pub fn startup_budget(&self, template: &str) -> Duration {
        self.templates.get(template).map_or(Template::STARTUP_BUDGET, |t| t.spec.startup_budget())
    }

    pub fn keep_max_mb(&self, template: &str) -> u32 {
        self.templates.get(template).map_or(Template::KEEP_MAX_MB, |t| t.keep_max_mb)
    }
}

impl Template {
    const STARTUP_BUDGET: Duration = Duration::from_secs(10 * 60);
    const TEARDOWN_BUDGET: Duration = Duration::from_secs(30);
    const KEEP_MAX_MB: u32 = 32;

    fn new(keys: TemplateKeys) -> Result<Self, (&'static str, String)> {
        // Zero is refused because it reads as "never", and would mean "at once".
        for (key, value) in [
            ("teardown_budget", Some(keys.teardown_budget)),
            ("idle_after", Some(keys.idle_after)),
            ("abandoned_after", keys.abandoned_after),
            ("max_lifetime", keys.max_lifetime),
        ] {
            if value.is_some_and(|value| value.is_zero() || value > LONGEST) {
                return Err((key, "must be more than 0s and at most 10y".into()));
            }
        }
        // An archive is one value in one SQL statement.
        if !(1..=128).contains(&keys.keep_max_mb) {
            return Err(("keep_max_mb", "must be from 1 to 128".into()));
        }
        if keys.reserve_cpus.is_nan() || keys.reserve_cpus < 0.0 {
            return Err(("reserve_cpus", "must not be negative".into()));
        }
        if keys.health.path.is_empty() && !keys.health.contains.is_empty() {
            return Err(("health", "needs a path for `contains` to look in".into()));
        }
        for pattern in &keys.ignore_activity {
            path_pattern::check(pattern).map_err(|problem| ("ignore_activity", problem))?;
        }
        let ms = |duration: Duration| duration.as_millis().try_into().unwrap_or(u64::MAX);
        let spec = LabSpec {
            image: keys.image,
            nested: keys.nested,
            privileged: keys.privileged,
            cap_add: keys.cap_add,
            runtime: keys.runtime,
            hostname: keys.hostname,
            milli_cpus: (keys.cpus * 1000.0).round() as u32,
            memory_mb: keys.memory_mb,
            reserve_milli_cpus: (keys.reserve_cpus * 1000.0).round() as u32,
            reserve_memory_mb: keys.reserve_memory_mb.unwrap_or(keys.memory_mb),
            keep: keys.keep,
            pids: keys.pids,
            storage_mb: keys.storage_mb,
            port: keys.port,
            health_path: keys.health.path,
            health_contains: keys.health.contains,
            ready_command: keys.ready_command,
            env: keys.env,
            files: keys.files,
            proxy_env: keys.proxy_env,
            canary: false,
            allow: keys.allow,
            startup_budget_ms: ms(keys.startup_budget),
            stop_grace_ms: ms(keys.stop_grace),
            probe_interval_ms: ms(keys.probe_interval),
            silent_after_ms: ms(keys.silent_after),
        };
        spec.validate().map_err(|error| (error.key, error.problem))?;
        let TemplateKeys { idle_after, abandoned_after, max_lifetime, teardown_budget, .. } = keys;
        let idle = IdleRules { idle_after, abandoned_after, max_lifetime };
        let TemplateKeys { canary_command, ignore_activity, .. } = keys;
        let TemplateKeys { warm, keep_max_mb, keep_opened_late, .. } = keys;
        Ok(Self {
            spec,
            canary_command,
            ignore_activity,
            warm,
            keep_max_mb,
            keep_opened_late,
            teardown_budget,
            idle,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const SHIPPED: &str = include_str!("../../../config/resource-policy.yaml");

    fn error(text: &str) -> String {
        Policy::parse(text).err().expect("an error").to_string()
    }

    #[test]
    fn only_the_image_is_required_and_nothing_is_privileged_or_reaped_unasked() {
        let policy = Policy::parse("templates:\n  a: { image: x }").unwrap();
        let template = &policy.templates[&policy.default_template];
        assert!(!template.spec.runs_cluster() && template.idle.abandoned_after.is_none());
    }

    #[test]
    fn the_shipped_policy_reads_the_same_with_crlf() {
        let spec = |text: &str| Policy::parse(text).unwrap().templates["k8s"].spec.clone();
        assert_eq!(spec(SHIPPED), spec(&SHIPPED.replace('\n', "\r\n")));
    }

    #[test]
    fn an_error_names_its_key_and_line() {
        for (line, key) in [
            ("memory_mb: lots", "templates.a.memory_mb"),
            ("memory_mb: 0", "templates.a.memory_mb"),
            ("privileged: true\n    nested: true", "templates.a.privileged"),
            ("cpus: .nan", "templates.a.cpus"),
            ("memroy_mb: 5", "memroy_mb"),
            ("startup_budget: soon", "templates.a.startup_budget"),
            ("abandoned_after: 0s", "templates.a.abandoned_after"),
            ("files: { etc/x: y }", "templates.a.files"),
            ("keep: [/a/b, /a.b, /a]", "templates.a.keep: covers /a/b twice"),
            ("keep: [/a, /b, /a]", "templates.a.keep: covers /a twice"),
            ("allow: ['*.example.org']", "templates.a.allow"),
            ("ignore_activity: [api/time]", "templates.a.ignore_activity"),
            ("health: { contains: up }", "templates.a.health"),
        ] {
            let error = error(&format!("templates:\n  a:\n    image: x\n    {line}\n    pids: 9"));
            assert!(error.contains(key) && error.contains("line 4"), "{line}: {error}");
        }
        assert!(error("templates:\n  a:\n    pids: 1").contains("templates.a.image"));
        assert!(error("templates:\n  a: {image: x}\n  a: {image: y}").contains("duplicate"));
        assert!(error("default_template: b\ntemplates: {a: {image: x}}").contains("line 1"));
        assert!(error(&"[".repeat(1_000_000)).contains("too deeply"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn a_damaged_policy_is_refused_or_is_one_that_hosts_accept(
            at in 0..SHIPPED.len(), cut in 0..9usize, insert in "[ -~\n]{0,4}",
        ) {
            let rest = SHIPPED.get(at + cut..).unwrap_or_default();
            if let Ok(policy) = Policy::parse(&format!("{}{insert}{rest}", &SHIPPED[..at])) {
                prop_assert!(policy.templates[&policy.default_template].spec.validate().is_ok());
            }
        }
    }
}
