//! Medians for the benchmarks.

use std::time::{Duration, Instant};

pub const ROUNDS: usize = 30;
/// Rounds that are run first and not counted.
pub const WARM_UP: usize = 2;

#[derive(Default)]
pub struct Times(Vec<(&'static str, Vec<Duration>)>);

impl Times {
    pub fn take<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let outcome = work();
        let taken = began.elapsed();
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, times)) => times.push(taken),
            None => self.0.push((name, vec![taken])),
        }
        outcome
    }

    pub fn median_ms(&self, name: &str) -> f64 {
        let (_, times) = self.0.iter().find(|(known, _)| *known == name).expect("it was timed");
        let mut times = times[WARM_UP..].to_vec();
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1000.0
    }

    /// Prints every median, and the ratio of each pair.
    pub fn print(&self, pairs: &[(&str, &str)]) {
        for (name, _) in &self.0 {
            println!("  {name:<24}{:>8.1} ms", self.median_ms(name));
        }
        for (ours, other) in pairs {
            println!("  {ours} / {other}: {:.3}", self.median_ms(ours) / self.median_ms(other));
        }
    }
}
