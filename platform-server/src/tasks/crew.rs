//! One task for each member of a set that changes.

use std::{collections::HashMap, hash::Hash};

use tokio_util::task::AbortOnDropHandle;

/// Dropping it ends its tasks.
pub struct Crew<K>(HashMap<K, AbortOnDropHandle<()>>);

impl<K: Eq + Hash> Crew<K> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    pub fn members(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    /// Starts a task for each of `members` that has none running, and ends every other's.
    pub fn follow<F>(&mut self, members: impl IntoIterator<Item = K>, task: impl Fn(&K) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut before = std::mem::take(&mut self.0);
        for member in members {
            self.0.entry(member).or_insert_with_key(|member| {
                let running = before.remove(member).filter(|task| !task.is_finished());
                running.unwrap_or_else(|| AbortOnDropHandle::new(tokio::spawn(task(member))))
            });
        }
    }
}
