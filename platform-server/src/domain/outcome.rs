//! How a request turned out. It is read from the lab's generations, so it stays the same for a
//! caller who asks again later, or asks another server.

use rootnode_api::Status;

use super::lab::{Blocked, DesiredState, Failure};

pub enum Outcome {
    Pending,
    /// Pending, on a host that has not answered lately.
    HostDown(String),
    /// Pending, on a step that keeps failing.
    Blocked(Blocked),
    Done,
    Failed(Failure),
    /// A later request took over.
    Superseded,
}

/// Where the lab that carries a request has got to.
pub struct Progress {
    pub status: Status,
    /// The generation that the request made.
    pub asked: i64,
    /// The lab's current generation, and the last that it settled, ran and failed in.
    pub generation: i64,
    pub settled: i64,
    pub ready: i64,
    pub failed: i64,
    pub failure: Option<Failure>,
    pub silent_host: Option<String>,
    pub lab_blocked: Option<Blocked>,
    /// That, or an earlier lab of the environment's.
    pub any_blocked: Option<Blocked>,
}

impl Progress {
    pub fn outcome(self, desired: DesiredState) -> Outcome {
        use DesiredState::{Absent, Running, Stopped};
        let Self { status, asked, .. } = self;
        let blocked = if desired == Absent { self.any_blocked } else { self.lab_blocked };
        match (desired, self.failure) {
            (Absent, _) if status == Status::Destroyed => Outcome::Done,
            (Running, _) if self.ready == asked => Outcome::Done,
            (_, Some(failure)) if self.failed == asked => Outcome::Failed(failure),
            (Running, _) if self.ready > asked => Outcome::Done,
            (Stopped, _) if self.settled == asked => Outcome::Done,
            // A failed save lets a resume or a reset call a destroy off.
            (Absent, _) if status != Status::Destroying => Outcome::Superseded,
            (Running | Stopped, _) if self.generation > asked => Outcome::Superseded,
            _ => match (self.silent_host, blocked) {
                (Some(host), _) => Outcome::HostDown(host),
                (None, Some(blocked)) => Outcome::Blocked(blocked),
                (None, None) => Outcome::Pending,
            },
        }
    }
}
