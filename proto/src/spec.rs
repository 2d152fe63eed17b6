//! What makes a [`LabSpec`] valid. The server checks templates with it, and the agent requests.

use std::{ops::RangeInclusive, path::Path, time::Duration};

use prost::{
    Message,
    encoding::{DecodeContext, decode_key, skip_field},
};

use crate::{allow::Rule, ids::is_dns_label, labhost::LabSpec};

/// A spec is copied into a Docker label and into every `Apply`, so it stays small.
const MAX_ENCODED_BYTES: usize = 64 * 1024;
const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// Names the key as a template spells it.
#[derive(Debug, thiserror::Error)]
#[error("`{key}` {problem}")]
pub struct SpecError {
    pub key: &'static str,
    pub problem: String,
}

fn require(holds: bool, key: &'static str, problem: impl ToString) -> Result<(), SpecError> {
    if holds { Ok(()) } else { Err(SpecError { key, problem: problem.to_string() }) }
}

fn within(value: u32, range: RangeInclusive<u32>, key: &'static str) -> Result<(), SpecError> {
    let problem = format_args!("must be from {} to {}", range.start(), range.end());
    require(range.contains(&value), key, problem)
}

fn only(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

impl LabSpec {
    /// The highest field number that this build knows.
    pub const VERSION: u32 = include!(concat!(env!("OUT_DIR"), "/spec_version.rs"));
    /// What an agent knows that does not say.
    pub const FIRST_VERSION: u32 = 25;

    /// The highest field number that is set. An agent must know it to honour this spec.
    pub fn version(&self) -> u32 {
        let encoded = self.encode_to_vec();
        let (mut rest, mut highest) = (encoded.as_slice(), 0);
        while let Ok((number, wire_type)) = decode_key(&mut rest)
            && skip_field(wire_type, number, &mut rest, DecodeContext::default()).is_ok()
        {
            highest = highest.max(number);
        }
        highest
    }

    pub fn validate(&self) -> Result<(), SpecError> {
        self.validate_container()?;
        self.validate_limits()?;
        self.validate_contents()?;
        let small = self.encoded_len() <= MAX_ENCODED_BYTES;
        require(small, "files", "and the rest of the template must fit in 64 KiB")
    }

    fn validate_container(&self) -> Result<(), SpecError> {
        let image = self.image.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self.image.len() <= 512
            && only(&self.image, "._-/:@")
            && !self.image.contains("..");
        require(image, "image", "must be an image reference such as rootnode-academy:1.4.0")?;
        let both = self.nested && self.privileged;
        require(!both, "privileged", "undoes what `nested` is for: keep one of the two")?;
        let caps = self.cap_add.iter().all(|cap| !cap.is_empty() && only(cap, "_"));
        require(caps, "cap_add", "must list capability names such as NET_ADMIN")?;
        require(only(&self.runtime, "._-"), "runtime", "must be the name of a Docker runtime")?;
        require(is_dns_label(&self.hostname), "hostname", "must be a-z, 0-9 and inner hyphens")?;
        within(self.port, 1..=65535, "port")?;
        let path = self.health_path.is_empty()
            || self.health_path.starts_with('/') && only(&self.health_path, "/._-~%?&=:+,@");
        require(path, "health", "needs a path that starts with / and has no spaces")?;
        let command = self.ready_command.iter().all(|word| !word.contains('\0'));
        require(command, "ready_command", "must not hold a NUL")
    }

    fn validate_limits(&self) -> Result<(), SpecError> {
        // The lower bounds are Docker's own. To Docker, zero means no limit at all.
        require((10..=1_024_000).contains(&self.milli_cpus), "cpus", "must be from 0.01 to 1024")?;
        within(self.memory_mb, 6..=16_777_216, "memory_mb")?;
        within(self.reserve_memory_mb, 0..=self.memory_mb, "reserve_memory_mb")?;
        require(
            self.reserve_milli_cpus <= self.milli_cpus,
            "reserve_cpus",
            "must be at most `cpus`",
        )?;
        within(self.pids, 1..=4_194_304, "pids")?;
        within(self.storage_mb, 1..=1_073_741_824, "storage_mb")?;
        for (key, ms) in [
            ("startup_budget", self.startup_budget_ms),
            ("probe_interval", self.probe_interval_ms),
            ("silent_after", self.silent_after_ms),
        ] {
            require((1..=DAY_MS).contains(&ms), key, "must be from 1ms to 24h")?;
        }
        require(self.stop_grace_ms <= DAY_MS, "stop_grace", "must be at most 24h")
    }

    fn validate_contents(&self) -> Result<(), SpecError> {
        for (name, value) in &self.env {
            let valid = !name.is_empty() && only(name, "_.-") && !value.contains('\0');
            require(valid, "env", format_args!("has an invalid name or value at {name:?}"))?;
        }
        let files = self.files.keys().map(|path| ("files", path));
        for (key, path) in files.chain(self.keep.iter().map(|path| ("keep", path))) {
            let plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains('\0');
            let valid = path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(plain));
            require(valid, key, format_args!("needs plain absolute paths, not {path:?}"))?;
        }
        // Paths sort by their parts, so whatever lies inside one follows it.
        let mut kept: Vec<_> = self.keep.iter().map(Path::new).collect();
        kept.sort_unstable();
        for pair in kept.windows(2) {
            let problem = format_args!("covers {} twice", pair[1].display());
            require(!pair[1].starts_with(pair[0]), "keep", problem)?;
        }
        for entry in &self.allow {
            if let Err(error) = entry.parse::<Rule>() {
                return require(false, "allow", format_args!("has a bad entry {entry:?}: {error}"));
            }
        }
        Ok(())
    }

    /// Whether the lab may run containers and Kubernetes of its own.
    pub fn runs_cluster(&self) -> bool {
        self.nested || self.privileged
    }

    pub fn startup_budget(&self) -> Duration {
        Duration::from_millis(self.startup_budget_ms)
    }

    pub fn stop_grace(&self) -> Duration {
        Duration::from_millis(self.stop_grace_ms)
    }

    pub fn probe_interval(&self) -> Duration {
        Duration::from_millis(self.probe_interval_ms)
    }

    pub fn silent_after(&self) -> Duration {
        Duration::from_millis(self.silent_after_ms)
    }
}
