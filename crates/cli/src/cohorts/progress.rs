//! Waits for a cohort to settle, and says how it went for its students.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Context;
use rootnode_api::{Cohort, ErrorCode, Member, MemberState};

use crate::{
    cells::{brief, text, time},
    client::{Client, escaped},
    exit::Exit,
    fetched::Fetched,
    screen::Screen,
    terminal::{self, count, some_of},
};

/// The shortest pause between two looks.
const MIN_PAUSE: Duration = Duration::from_millis(250);
/// A pause is this many times as long as the last look, so a large class does not load the server.
const PAUSE_FACTOR: u32 = 3;
/// A wait rides out a restart of the server or of PostgreSQL, and then gives up.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Waiting {
    /// Return as soon as the request is recorded.
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    /// Stop waiting after this long. The server goes on.
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub fn path(name: &str) -> String {
    format!("/cohorts/{}", escaped(name))
}

pub fn students(cohort: &Cohort) -> &[Member] {
    cohort.students.as_deref().unwrap_or_default()
}

/// Such as `28 ready, 2 failed`.
pub fn tally(cohort: &Cohort) -> String {
    let part = |(state, counted): (MemberState, i64)| {
        // The students are read later than the counts, so they are fresher where there are both.
        let number = match &cohort.students {
            Some(students) => students.iter().filter(|s| s.state == state).count() as i64,
            None => counted,
        };
        (number > 0).then(|| format!("{number} {state}"))
    };
    let counts = &cohort.counts;
    let states = [
        (MemberState::Ready, counts.ready),
        (MemberState::Starting, counts.starting),
        (MemberState::Pending, counts.pending),
        (MemberState::Suspended, counts.suspended),
        (MemberState::Failed, counts.failed),
        (MemberState::Ending, counts.ending),
        (MemberState::Ended, counts.ended),
    ];
    states.into_iter().filter_map(part).collect::<Vec<_>>().join(", ")
}

pub fn overview(cohort: &Cohort) -> String {
    let end = text(&cohort.ends_at.map(|at| format!(", until {}", time(at))));
    format!("{} ({}{end}): {}", cohort.name, cohort.template, tally(cohort))
}

fn unsettled(cohort: &Cohort) -> usize {
    use MemberState::{Ending, Pending, Starting};
    students(cohort).iter().filter(|s| matches!(s.state, Pending | Starting | Ending)).count()
}

impl Waiting {
    /// The cohort once it has settled, or as it is when the wait ends.
    pub fn settle(
        &self,
        client: &Client,
        mut cohort: Fetched<Cohort>,
    ) -> anyhow::Result<Fetched<Cohort>> {
        let path = path(&cohort.name);
        let students = students(&cohort).len();
        let bar = terminal::bar(students);
        let began = Instant::now();
        let (mut heard, mut pause) = (began, MIN_PAUSE);
        while !self.no_wait && unsettled(&cohort) > 0 && began.elapsed() < self.timeout {
            bar.set_position(students.saturating_sub(unsettled(&cohort)) as u64);
            bar.set_message(tally(&cohort));
            sleep(pause);
            let asked = Instant::now();
            match client.get(&path) {
                Ok(now) => {
                    pause = MIN_PAUSE.max(asked.elapsed() * PAUSE_FACTOR);
                    (cohort, heard) = (now, Instant::now());
                }
                Err(error)
                    if Exit::of(&error) == Exit::Unavailable
                        && heard.elapsed() < OUTAGE_PATIENCE => {}
                Err(error) => return Err(error).context("The request stands, but the wait failed"),
            }
        }
        Ok(cohort)
    }

    /// Shows the outcome, and fails unless all went well.
    pub fn report(&self, screen: &Screen, cohort: &Fetched<Cohort>) -> anyhow::Result<()> {
        let mut causes = BTreeMap::<_, (_, Vec<_>)>::new();
        for student in students(cohort).iter().filter(|s| s.state == MemberState::Failed) {
            let cause = causes.entry(student.code.unwrap_or(ErrorCode::Unknown));
            let (_, students) =
                cause.or_insert_with(|| (brief(&text(&student.detail.0)), Vec::new()));
            students.push(&student.student_id);
        }
        let mut summary = overview(cohort);
        for (code, (reason, students)) in &causes {
            summary += &format!("\n{code}: {}\n  {reason}", some_of(students));
        }
        screen.show(cohort, |_| summary)?;

        let (name, left) = (&cohort.name, unsettled(cohort));
        let status = format!("`rootnode cohort status {name}`");
        if left > 0 && !self.no_wait {
            let left = count(left, "student");
            let message = format!("The server goes on for {left}. Follow it with {status}.");
            return Err(Exit::StillGoing.because(message));
        }
        let failed = causes.values().map(|(_, students)| students.len()).sum();
        if failed == 0 {
            return Ok(());
        }
        let only_room = causes.keys().all(|code| *code == ErrorCode::FleetFull);
        let remedy = match causes.contains_key(&ErrorCode::SaveFailed) {
            true => "Labs whose work could not be saved are kept, stopped. Raise keep_max_mb and \
                     repeat this, or give up that work with reset --clean or end --discard-work."
                .into(),
            false => format!("Once the cause is fixed, run `rootnode cohort retry {name}`."),
        };
        let message = format!("It failed for {}: see {status}. {remedy}", count(failed, "student"));
        Err(if only_room { Exit::NoRoom } else { Exit::Failed }.because(message))
    }
}
