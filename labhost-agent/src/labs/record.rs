//! What the agent remembers of a lab, and the fence that decides which wanted states it accepts.

use std::{sync::Arc, time::SystemTime};

use rootnode_proto::{
    LabId, RequestId,
    labhost::{Deadline, Failure, LabSpec, Target, WantedLab},
};
use serde::{Deserialize, Serialize};

use crate::subnet::Subnet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DesiredState {
    Running,
    Stopped,
    Absent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub lab_id: LabId,
    /// 0 for a lab that was recovered from Docker's labels.
    pub generation: u64,
    /// The generation in which the lab's task last had to start over. A claim leaves it as it is.
    pub attempt: u64,
    pub goal: DesiredState,
    /// This attempt puts the staged archive in.
    pub restore: bool,
    pub spec: Option<Arc<LabSpec>>,
    /// Held from before the network is made until after it is confirmed gone.
    pub subnet: Option<Subnet>,
    /// The last generation in which the lab became ready, or 0.
    pub ready_generation: u64,
    /// Ends this generation's one attempt.
    pub failure: Option<Failure>,
    /// Makes the record a tombstone, which keeps a late create from reviving the lab.
    pub removed_at: Option<SystemTime>,
    /// The API request that asked for this generation.
    pub request_id: Option<RequestId>,
    /// Only kept, for the platform to read back.
    pub deadline: Option<Deadline>,
}

impl Record {
    pub fn new(lab_id: LabId, goal: DesiredState) -> Self {
        Self {
            lab_id,
            generation: 0,
            attempt: 0,
            restore: false,
            goal,
            spec: None,
            subnet: None,
            ready_generation: 0,
            failure: None,
            removed_at: None,
            request_id: None,
            deadline: None,
        }
    }

    /// A lab that was ever ready may hold a student's work: it is never replaced, and a failure
    /// only stops it.
    pub fn was_used(&self) -> bool {
        self.ready_generation > 0 || self.generation == 0
    }

    pub fn request_id(&self) -> Option<&str> {
        self.request_id.as_ref().map(RequestId::as_str)
    }

    /// It has started in this generation, whatever became of it since.
    pub fn is_ready(&self) -> bool {
        self.goal == DesiredState::Running && self.ready_generation == self.generation
    }

    /// This record with `wanted` applied, or why that is refused. A repeat changes nothing.
    pub fn accept(&self, wanted: WantedLab) -> Result<Self, String> {
        let goal = match wanted.target() {
            Target::Running => DesiredState::Running,
            Target::Stopped => DesiredState::Stopped,
            Target::Absent => DesiredState::Absent,
            Target::Unspecified => return Err("`target` is missing".into()),
        };
        if wanted.generation == 0 || wanted.ready_generation > wanted.generation {
            return Err("`generation` must be at least 1, and at least `ready_generation`".into());
        }
        if wanted.generation < self.generation {
            return Err(format!("this host is already at generation {}", self.generation));
        }
        if goal != self.goal && wanted.generation == self.generation {
            return Err("this generation has another target".into());
        }
        if goal != self.goal && self.goal == DesiredState::Absent {
            return Err("the lab was removed, and its id is never reused".into());
        }
        let spec = match (&self.spec, wanted.spec) {
            (held, _) if goal == DesiredState::Absent => held.clone(),
            // A stop needs nothing of the spec, so no disagreement over it keeps a lab running.
            (Some(held), Some(spec)) if goal == DesiredState::Stopped || **held == spec => {
                Some(held.clone())
            }
            (Some(_), Some(_)) => return Err("a lab's spec never changes".into()),
            (None, Some(spec)) => {
                spec.validate().map_err(|error| error.to_string())?;
                Some(Arc::new(spec))
            }
            (_, None) => return Err("`spec` is missing".into()),
        };
        let deadline =
            wanted.deadline.into_iter().chain(self.deadline).max_by_key(|d| d.set_at_unix_ms);
        if wanted.generation == self.generation {
            return Ok(Self { deadline, ..self.clone() });
        }
        let generation = wanted.generation;
        let ready_generation = self.ready_generation.max(wanted.ready_generation);
        let request_id = wanted.request_id.parse().ok();
        let next =
            Self { generation, goal, spec, ready_generation, request_id, deadline, ..self.clone() };
        // A failure stands too, so that a claim of a lab that has just died hears of it.
        if self.is_ready() && next.is_ready() {
            return Ok(next);
        }
        Ok(Self { attempt: generation, restore: wanted.restore, failure: None, ..next })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn wanted(generation: u64, target: i32) -> WantedLab {
        let spec = Some(LabSpec::default());
        WantedLab { generation, target, spec, ..Default::default() }
    }

    fn known() -> Record {
        Record { spec: Some(Arc::default()), ..Record::new(LabId::random(), DesiredState::Stopped) }
    }

    #[test]
    fn a_spec_is_validated_first_and_never_changes() {
        let fresh = Record::new(LabId::random(), DesiredState::Stopped);
        assert!(fresh.accept(wanted(1, 1)).unwrap_err().contains("`image`"));
        let spec = Some(LabSpec { privileged: true, ..Default::default() });
        let changed = known().accept(WantedLab { spec: spec.clone(), ..wanted(1, 1) });
        assert!(changed.unwrap_err().contains("never changes"));
        let stopped = known().accept(WantedLab { spec, ..wanted(1, 2) });
        assert_eq!(stopped.unwrap().spec, known().spec);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn no_order_of_messages_goes_back_or_revives_a_lab(
            messages in prop::collection::vec((0..6u64, 0..5i32), 0..20),
        ) {
            let mut record = known();
            for (generation, target) in messages {
                let Ok(next) = record.accept(wanted(generation, target)) else { continue };
                prop_assert!(next.generation > record.generation || next == record);
                prop_assert!(record.goal != DesiredState::Absent || next.goal == DesiredState::Absent);
                prop_assert_eq!(next.accept(wanted(generation, target)), Ok(next.clone()));
                record = next;
            }
        }
    }
}
