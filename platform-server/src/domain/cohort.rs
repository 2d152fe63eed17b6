//! What a roster, or an order to a cohort, means for each of its students.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use rootnode_api::Status;
use uuid::Uuid;

use super::environment::Request;

/// What is still to be done for a student.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Create,
    Retry,
    Reset,
    CleanReset,
    Destroy,
    Discard,
    /// Destroy, and take the student off the roster.
    Remove,
}

impl Action {
    /// Whether a student who has no environment in the cohort is to get one.
    pub fn enrols(self) -> bool {
        matches!(self, Self::Create | Self::Retry)
    }

    pub fn request(self, status: Status) -> Option<Request> {
        match (self, status) {
            (Self::Discard, _) => Some(Request::Destroy { discard_work: true }),
            (Self::Destroy | Self::Remove, _) | (Self::Retry, Status::Destroying) => {
                Some(Request::Destroy { discard_work: false })
            }
            (Self::Retry, Status::Error) => Some(Request::Resume),
            (Self::Create | Self::Retry, _) | (_, Status::Destroying) => None,
            (Self::Reset, _) => Some(Request::Reset { clean: false }),
            (Self::CleanReset, _) => Some(Request::Reset { clean: true }),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub student_id: String,
    pub position: i32,
    pub action: Option<Action>,
    pub environment_id: Option<Uuid>,
    /// Their last action was refused.
    pub refused: bool,
    pub lab_failed: bool,
}

/// A member as they are to be from now on, with no refusal.
#[derive(Debug, PartialEq)]
pub struct Mark<'a> {
    pub student_id: &'a str,
    pub position: i32,
    pub action: Option<Action>,
}

impl Member {
    fn marked(&self, action: Action) -> Mark<'_> {
        Mark { student_id: &self.student_id, position: self.position, action: Some(action) }
    }
}

/// A retry is for the failed students. A reset does not displace what is still to be done, but an
/// end does.
pub fn order(members: &[Member], action: Action) -> Vec<Mark<'_>> {
    let concerns = |member: &&Member| match action {
        Action::Retry => member.action.is_none() && (member.refused || member.lab_failed),
        Action::Destroy | Action::Discard => member.action != Some(Action::Remove),
        _ => member.action.is_none() && member.environment_id.is_some(),
    };
    members.iter().filter(concerns).map(|member| member.marked(action)).collect()
}

/// A cohort as a caller states it.
pub struct Roster<'a> {
    pub name: &'a str,
    pub template: &'a str,
    /// Without repeats.
    pub student_ids: Vec<&'a str>,
    /// The outer `None` leaves an end that is still ahead as it is.
    pub ends_at: Option<Option<DateTime<Utc>>>,
    pub destroy_removed: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct RosterChange<'a> {
    pub marks: Vec<Mark<'a>>,
    /// They leave the cohort, and keep their environments.
    pub dropped: Vec<&'a str>,
}

impl<'a> Roster<'a> {
    pub fn end(&self, old: Option<DateTime<Utc>>, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.ends_at.unwrap_or(old.filter(|end| *end > now))
    }

    pub fn unlisted(&self, members: &'a [Member]) -> impl Iterator<Item = &'a Member> {
        let listed: HashSet<_> = self.student_ids.iter().copied().collect();
        members.iter().filter(move |member| !listed.contains(&*member.student_id))
    }

    /// `live` are the cohort's environments that are not ending. Only what differs is returned.
    pub fn change(&self, members: &'a [Member], live: &HashSet<Uuid>) -> RosterChange<'a> {
        let mut change = RosterChange::default();
        for member in self.unlisted(members) {
            if self.destroy_removed {
                change.marks.push(member.marked(Action::Remove));
            } else if member.action != Some(Action::Remove) {
                change.dropped.push(&member.student_id);
            }
        }
        let known: HashMap<_, _> = members.iter().map(|m| (&*m.student_id, m)).collect();
        for (position, student_id) in (1..).zip(self.student_ids.iter().copied()) {
            let member = known.get(student_id);
            let action = match member.map(|member| (member.action, member.environment_id)) {
                Some((going_on @ Some(Action::Retry | Action::Reset | Action::CleanReset), _)) => {
                    going_on
                }
                Some((_, Some(id))) if live.contains(&id) => None,
                _ => Some(Action::Create),
            };
            let settled = |m: &&Member| m.action.is_none() && !m.refused && m.position == position;
            if action.is_some() || !member.is_some_and(settled) {
                change.marks.push(Mark { student_id, position, action });
            }
        }
        change
    }
}

/// Whether an environment of `template` in `cohort` can join the cohort `name` of `its_template`.
pub fn can_join(name: &str, its_template: &str, template: &str, cohort: Option<&str>) -> bool {
    template == its_template && cohort.is_none_or(|cohort| cohort == name)
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*, sample, test_runner::RngSeed};

    use super::{Action::*, *};

    const IDS: [&str; 4] = ["a", "b", "c", "d"];

    fn members() -> impl Strategy<Value = Vec<Member>> {
        let action = option::of(sample::select(&[Create, Retry, Reset, Destroy, Remove]));
        let member = |(index, (action, has_lab, refused)): (usize, (_, bool, _))| Member {
            student_id: IDS[index].into(),
            position: index as i32 + 1,
            action,
            environment_id: has_lab.then(|| Uuid::from_u128(index as u128)),
            refused,
            lab_failed: false,
        };
        let all = prop::collection::vec((action, any::<bool>(), any::<bool>()), 0..=IDS.len());
        all.prop_map(move |all| all.into_iter().enumerate().map(member).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn a_roster_gives_each_listed_student_a_lab_and_destroys_none_unasked(
            members in members(), student_ids in sample::subsequence(&IDS, 1..=4), destroy_removed: bool,
        ) {
            let roster = Roster { name: "", template: "", student_ids, ends_at: None, destroy_removed };
            let live = members.iter().filter_map(|member| member.environment_id).collect();
            let change = roster.change(&members, &live);
            for id in IDS {
                let member = members.iter().find(|member| member.student_id == id);
                let before = member.and_then(|member| member.action);
                let mark = change.marks.iter().find(|mark| mark.student_id == id);
                let after = mark.map_or(before, |mark| mark.action);
                if roster.student_ids.contains(&id) {
                    let has_lab = member.is_some_and(|member| member.environment_id.is_some());
                    prop_assert!(!change.dropped.contains(&id) && (has_lab || after.is_some()));
                    prop_assert!(!matches!(after, Some(Destroy | Remove)));
                } else if member.is_some() {
                    let removed = destroy_removed || before == Some(Remove);
                    prop_assert_eq!((after == Some(Remove), change.dropped.contains(&id)), (removed, !removed));
                }
            }
        }
    }
}
