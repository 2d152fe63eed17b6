//! A lab, as far as decisions about it depend on it.

use chrono::{DateTime, Utc};
use rootnode_api::ErrorCode;

/// What a lab's host is asked to bring about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DesiredState {
    Running,
    Stopped,
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LabState {
    Starting,
    Running,
    /// Its host has not confirmed the stop. Until it does, the container is taken to exist.
    Stopping,
    Stopped,
    /// Its host has confirmed that it has no container.
    Missing,
    /// It is stopped, or soon will be, so that its work can be saved.
    Saving,
    Removing,
    /// Its host has confirmed the removal, or it is no longer ours to steer.
    Removed,
}

impl LabState {
    pub fn desired(self) -> DesiredState {
        match self {
            Self::Starting | Self::Running => DesiredState::Running,
            Self::Stopping | Self::Stopped | Self::Missing | Self::Saving => DesiredState::Stopped,
            Self::Removing | Self::Removed => DesiredState::Absent,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lab {
    pub state: LabState,
    /// It has been running for its student, and so may hold their work.
    pub used: bool,
    /// Its spec has kept paths.
    pub keeps: bool,
}

impl Lab {
    pub fn has_work(self) -> bool {
        self.keeps && self.used && self.state.desired() != DesiredState::Absent
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub code: ErrorCode,
    pub detail: String,
}

impl Failure {
    pub fn new(code: ErrorCode, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into() }
    }
}

/// A stop, save or removal keeps failing. It is still being tried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub since: DateTime<Utc>,
    pub reason: String,
}

impl Blocked {
    pub fn new(since: Option<DateTime<Utc>>, reason: Option<String>) -> Option<Self> {
        Some(Self { since: since?, reason: reason? })
    }
}

impl std::fmt::Display for Blocked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "blocked since {}: {}", self.since.format("%Y-%m-%dT%H:%M:%SZ"), self.reason)
    }
}
