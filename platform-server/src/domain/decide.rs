//! An environment's state machine. Every choice to save, replace or remove a lab is made here.

use rootnode_api::{ErrorCode, Status};

use super::{
    environment::{Disposal, Effect, Environment, Input, Replacement, Request},
    event::Event,
    lab::{DesiredState, Failure, LabState},
};

/// The request is not possible in this state.
#[derive(Debug, PartialEq)]
pub struct Illegal;

/// What to do, in order. No effects means that it is already so, or on its way.
pub fn decide(environment: Environment, input: Input) -> Result<Vec<Effect>, Illegal> {
    let mut plan = Plan { environment, effects: Vec::new() };
    match input {
        Input::Created { template } => {
            plan.record(Event::ProvisionRequested { template }, Status::Requested);
            plan.start_if_warm();
        }
        Input::Request { request, silent_host } => plan.request(request, silent_host)?,
        Input::Expired(_) if plan.status().is_ending() => {}
        Input::Expired(why) => plan.destroy(false, Event::Expired(why)),
        Input::Accepted => plan.accepted(),
        Input::Ready => plan.ready(),
        Input::HealthChanged(Some(reason)) => plan.note(Event::Degraded { reason }),
        Input::HealthChanged(None) => plan.note(Event::Recovered),
        Input::Failed { failure, untouched: true } if is_death(&failure) => {
            plan.replace(Replacement::Unusable(failure));
        }
        Input::Stranded(failure) => plan.replace(Replacement::Unusable(failure)),
        Input::Failed { failure, .. } | Input::NoRoom(Replacement::Unusable(failure), _) => {
            // A lab that a student has used is kept, stopped, for a resume.
            let keep = environment.lab.used && failure.code != ErrorCode::LabLost;
            plan.fail(failure);
            plan.want(if keep { DesiredState::Stopped } else { DesiredState::Absent });
        }
        Input::Lost(failure) => {
            plan.fail(failure);
            plan.want(DesiredState::Absent);
        }
        Input::Saved if plan.status() == Status::Destroying => plan.want(DesiredState::Absent),
        Input::Saved => plan.replace(Replacement::AfterSave),
        Input::SaveFailed(reason) => {
            plan.note(Event::SaveFailed { reason: reason.clone() });
            plan.fail(Failure::new(ErrorCode::SaveFailed, reason));
        }
        Input::Replaced(replacement) => plan.replaced(replacement),
        Input::NoRoom(Replacement::AfterSave, failure) => plan.fail(failure),
        Input::NoRoom(Replacement::Requested(..), _) => return Err(Illegal),
        Input::LabsGone if plan.status() == Status::Destroying => {
            plan.record(Event::Destroyed, Status::Destroyed);
        }
        Input::LabsGone => {}
    }
    Ok(plan.effects)
}

/// Kept work that will not go in is no such failure, or it would use up the pool lab by lab.
fn is_death(failure: &Failure) -> bool {
    [ErrorCode::ContainerExited, ErrorCode::LabLost, ErrorCode::PortSilent].contains(&failure.code)
}

/// The effects so far, and the status that they lead to.
struct Plan {
    environment: Environment,
    effects: Vec<Effect>,
}

impl Plan {
    fn status(&self) -> Status {
        self.environment.status
    }

    fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    fn record(&mut self, event: Event, to: Status) {
        if to == Status::Running && self.status() != to {
            self.push(Effect::RestartIdleClock);
        }
        self.environment.status = to;
        self.push(Effect::Record(event, to));
    }

    fn note(&mut self, event: Event) {
        self.record(event, self.status());
    }

    fn want(&mut self, desired: DesiredState) {
        if self.environment.lab.state.desired() != desired {
            self.push(Effect::Want(desired));
        }
    }

    fn replace(&mut self, why: Replacement) {
        let leaving = self.environment.lab.state.desired() == DesiredState::Absent;
        self.push(Effect::Replace(why, if leaving { Disposal::Leave } else { Disposal::Remove }));
    }

    fn request(&mut self, request: Request, silent_host: Option<String>) -> Result<(), Illegal> {
        use Status::{
            Destroyed, Destroying, Provisioning, Requested, Resetting, Running, Suspended,
        };
        let Environment { status, lab } = self.environment;
        let (failed, desired) = (self.environment.has_failed(), lab.state.desired());
        let starting = matches!(status, Requested | Provisioning | Resetting);
        match request {
            // A repeat matters only to a save: it tries a failed one again, or gives it up.
            Request::Destroy { discard_work }
                if matches!(status, Destroying | Destroyed)
                    && (desired == DesiredState::Absent
                        || lab.state == LabState::Saving && !discard_work) => {}
            Request::Destroy { discard_work } => {
                self.destroy(discard_work, Event::DestroyRequested { discard_work });
            }

            Request::Reset { clean } if failed || matches!(status, Running | Suspended) => {
                self.revive();
                self.reset(clean, silent_host, Resetting);
            }
            Request::Reset { clean } if starting && silent_host.is_some() => {
                self.revive();
                self.reset(clean, silent_host, status);
            }

            Request::Suspend if status == Suspended && desired == DesiredState::Stopped => {}
            Request::Suspend if matches!(status, Running | Suspended) => {
                self.want(DesiredState::Stopped);
                self.record(Event::Suspend, Suspended);
            }

            // It stays `suspended` until it is ready again.
            Request::Resume if status == Suspended && desired == DesiredState::Stopped => {
                self.resume(Suspended);
            }
            Request::Resume if failed => match lab.state {
                LabState::Stopping | LabState::Stopped => self.resume(Provisioning),
                _ => {
                    self.revive();
                    self.replace(Replacement::Requested(Event::Resume, Provisioning));
                }
            },
            Request::Resume if starting || matches!(status, Running | Suspended) => {}

            _ => return Err(Illegal),
        }
        Ok(())
    }

    /// Or a start that fails would be reaped at once, for the idleness before it. A student whose
    /// work could not be saved also needs time to remove the cause.
    fn revive(&mut self) {
        self.push(Effect::RestartIdleClock);
        if self.status() == Status::Destroying {
            self.push(Effect::PostponeExpiry);
        }
    }

    fn resume(&mut self, to: Status) {
        self.revive();
        self.want(DesiredState::Running);
        self.record(Event::Resume, to);
    }

    fn reset(&mut self, clean: bool, silent_host: Option<String>, to: Status) {
        let save = self.environment.lab.has_work() && !clean;
        let event = match silent_host {
            Some(host) if !clean => Event::Evacuated { host },
            _ if save => {
                self.push(Effect::Save);
                return self.record(Event::Reset { clean }, to);
            }
            _ => Event::Reset { clean },
        };
        if clean {
            self.push(Effect::DeleteKeptWork);
        }
        let why = Replacement::Requested(event, to);
        if save { self.push(Effect::Replace(why, Disposal::SetAside)) } else { self.replace(why) }
    }

    fn destroy(&mut self, discard_work: bool, event: Event) {
        if self.environment.lab.has_work() && !discard_work {
            self.push(Effect::Save);
        } else {
            self.want(DesiredState::Absent);
        }
        self.record(event, Status::Destroying);
    }

    fn replaced(&mut self, replacement: Replacement) {
        match (replacement, self.status()) {
            (Replacement::Requested(event, to), _) => self.record(event, to),
            (Replacement::AfterSave, _) => {}
            (Replacement::Unusable(failure), Status::Running) => {
                self.record(Event::Replaced(failure), Status::Resetting);
            }
            (Replacement::Unusable(failure), _) => self.note(Event::Replaced(failure)),
        }
        self.start_if_warm();
    }

    /// A warm lab is ready already, and writes the events that a cold one writes later.
    fn start_if_warm(&mut self) {
        if self.environment.lab.state == LabState::Running {
            self.ready();
        }
    }

    /// A quick host may skip a report, but the audit trail skips no step.
    fn accepted(&mut self) {
        if self.status() == Status::Requested {
            self.record(Event::Provisioned, Status::Provisioning);
        }
    }

    fn ready(&mut self) {
        self.accepted();
        if matches!(self.status(), Status::Provisioning | Status::Resetting | Status::Suspended) {
            self.record(Event::Started, Status::Running);
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.push(Effect::Fail(failure.clone()));
        self.accepted();
        if !matches!(self.status(), Status::Error | Status::Destroying | Status::Destroyed) {
            self.record(Event::Error(failure), Status::Error);
        }
    }
}
