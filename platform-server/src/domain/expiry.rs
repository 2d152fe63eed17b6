//! When an environment is warned of idleness, and when it is reaped.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use rootnode_api::Status;

type Time = DateTime<Utc>;

/// For a student whose work could not be saved to find and remove the cause.
pub const TIME_TO_TIDY_UP: Duration = Duration::from_secs(60 * 60);
pub const LONGEST_EXTENSION: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Why the reaper ends an environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Idle,
    MaxLifetime,
    CohortEnded,
}

/// A template's settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IdleRules {
    pub idle_after: Duration,
    pub abandoned_after: Option<Duration>,
    pub max_lifetime: Option<Duration>,
}

/// All that an environment's end depends on, but for its status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    pub rules: IdleRules,
    pub created_at: Time,
    pub last_active_at: Option<Time>,
    /// Time since then in which the student could not have been seen.
    pub outage: Duration,
    /// Once for each spell of idleness.
    pub warned: bool,
    /// Idleness ends nothing before this.
    pub extended_until: Option<Time>,
    /// Nothing ends it before this.
    pub spared_until: Option<Time>,
    /// Takes the place of the rules.
    pub cohort_end: Option<Time>,
}

impl Clock {
    pub fn new(rules: IdleRules, created_at: Time) -> Self {
        Self {
            rules,
            created_at,
            last_active_at: None,
            outage: Duration::ZERO,
            warned: false,
            extended_until: None,
            spared_until: None,
            cohort_end: None,
        }
    }

    fn last_seen(&self) -> Time {
        self.last_active_at.unwrap_or(self.created_at)
    }

    /// Each rule that applies, with its time. An earlier one names the reason when several are due.
    fn ends(&self, status: Status) -> impl Iterator<Item = (Expiry, Time)> {
        let IdleRules { abandoned_after, max_lifetime, .. } = self.rules;
        let abandoned = abandoned_after.filter(|_| ages(status)).and_then(|after| {
            Some(self.last_seen() + self.outage + after).max(self.extended_until)
        });
        let ends = match self.cohort_end {
            _ if status.is_ending() => [None, None],
            Some(end) => [Some((Expiry::CohortEnded, end)), None],
            None => [
                max_lifetime.map(|after| (Expiry::MaxLifetime, self.created_at + after)),
                abandoned.map(|at| (Expiry::Idle, at)),
            ],
        };
        let spared_until = self.spared_until.unwrap_or(Time::MIN_UTC);
        ends.into_iter().flatten().map(move |(why, at)| (why, at.max(spared_until)))
    }

    /// `None` for never.
    pub fn destroy_at(&self, status: Status) -> Option<Time> {
        self.ends(status).map(|(_, at)| at).min()
    }

    /// Idleness counts only up to `watched_until`, since a student who came later may have gone unseen.
    pub fn due(&self, status: Status, now: Time, watched_until: Option<Time>) -> Option<Expiry> {
        let known_until = |why| if why == Expiry::Idle { watched_until } else { Some(now) };
        self.ends(status).find(|(why, at)| Some(*at) <= known_until(*why)).map(|(why, _)| why)
    }

    pub fn needs_warning(&self, status: Status, now: Time) -> bool {
        let idle = self.last_seen() + self.outage + self.rules.idle_after <= now;
        status == Status::Running && idle && !self.warned
    }

    pub fn restart(&mut self, now: Time) {
        (self.last_active_at, self.outage, self.warned) = (Some(now), Duration::ZERO, false);
    }

    /// The student could not have been seen from `since` until `now`.
    pub fn credit_outage(&mut self, status: Status, since: Time, now: Time) {
        let unseen: TimeDelta = now - since.max(self.last_seen());
        if ages(status) {
            self.outage += unseen.to_std().unwrap_or_default();
        }
    }

    /// It never shortens an earlier extension.
    pub fn extend(&mut self, until: Time) {
        self.extended_until = self.extended_until.max(Some(until));
    }

    pub fn spare(&mut self, until: Time) {
        self.spared_until = self.spared_until.max(Some(until));
    }

    /// A student who loses their cohort's end has been idle under its protection.
    pub fn set_cohort_end(&mut self, end: Option<Time>, now: Time) {
        if self.cohort_end.is_some() && end.is_none() {
            self.restart(now);
        }
        self.cohort_end = end;
    }
}

/// Whether idleness counts in this status.
fn ages(status: Status) -> bool {
    matches!(status, Status::Running | Status::Error)
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*, test_runner::RngSeed};

    use super::*;

    fn at(minute: u64) -> Time {
        Time::UNIX_EPOCH + minutes(minute)
    }

    fn minutes(count: u64) -> Duration {
        Duration::from_secs(count * 60)
    }

    fn clock(abandoned_after: Option<u64>, max_lifetime: Option<u64>) -> Clock {
        let [abandoned_after, max_lifetime] =
            [abandoned_after, max_lifetime].map(|m| m.map(minutes));
        Clock::new(IdleRules { idle_after: minutes(5), abandoned_after, max_lifetime }, at(0))
    }

    #[test]
    fn an_extension_outlasts_idleness_only_and_a_cohorts_end_replaces_every_rule() {
        let mut clock = clock(Some(10), Some(60));
        clock.extend(at(30));
        assert_eq!(clock.destroy_at(Status::Running), Some(at(30)));
        clock.extend(at(90));
        assert_eq!(clock.due(Status::Suspended, at(60), None), Some(Expiry::MaxLifetime));
        clock.set_cohort_end(Some(at(200)), at(1));
        assert_eq!(clock.destroy_at(Status::Running), Some(at(200)));
        assert_eq!(clock.destroy_at(Status::Destroying), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn nothing_is_reaped_before_the_time_that_it_shows_or_spared_after_it(
            [abandoned, lifetime, extended, spared, end] in prop::array::uniform5(option::of(1..60u64)),
            status in prop::sample::select(&[Status::Running, Status::Suspended, Status::Destroying]),
            now in 0..70u64,
        ) {
            let [extended_until, spared_until, cohort_end] = [extended, spared, end].map(|m| m.map(at));
            let clock = Clock { extended_until, spared_until, cohort_end, ..clock(abandoned, lifetime) };
            let passed = clock.destroy_at(status).is_some_and(|end| end <= at(now));
            prop_assert_eq!(clock.due(status, at(now), Some(at(now))).is_some(), passed);
            prop_assert_ne!(clock.due(status, at(now), Some(at(0))), Some(Expiry::Idle));
        }

        #[test]
        fn an_outage_leaves_a_student_the_time_that_they_had(
            active in 0..40u64, since in 0..40u64, length in 0..600u64,
        ) {
            let (mut clock, now) = (clock(Some(60), None), since.max(active) + length);
            clock.restart(at(active));
            clock.credit_outage(Status::Running, at(since), at(now));
            let left = 60 - since.saturating_sub(active);
            prop_assert_eq!(clock.destroy_at(Status::Running), Some(at(now + left)));
        }
    }
}
