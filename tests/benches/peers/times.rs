//! Times work on a quiet machine, so that no figure pays for what came before it.

use std::{collections::HashMap, time::Instant};

use rootnode_tests::{bench::median, usage};

pub const ROUNDS: usize = 30;
/// Rounds that are run first and not counted.
pub const WARM_UP: usize = 2;

pub fn timed_ms<T>(work: impl FnOnce() -> T) -> (f64, T) {
    usage::wait_for_quiet();
    let began = Instant::now();
    let outcome = work();
    (began.elapsed().as_secs_f64() * 1000.0, outcome)
}

#[derive(Default)]
pub struct Times(HashMap<&'static str, Vec<f64>>);

impl Times {
    pub fn take<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let (ms, outcome) = timed_ms(work);
        self.0.entry(name).or_default().push(ms);
        outcome
    }

    pub fn median_ms(&self, name: &str) -> f64 {
        median(self.0[name][WARM_UP..].iter().copied())
    }
}
