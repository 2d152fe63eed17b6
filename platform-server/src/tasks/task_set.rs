//! One task for each member of a set that changes.

use std::{collections::HashSet, hash::Hash};

use futures::FutureExt;
use tokio_util::task::JoinMap;

/// Starts a task for each of `members` that has none running, and ends every other's.
pub fn follow<K, F>(
    tasks: &mut JoinMap<K, ()>,
    members: impl IntoIterator<Item = K>,
    task: impl Fn(&K) -> F,
) where
    K: Eq + Hash + Clone,
    F: Future<Output = ()> + Send + 'static,
{
    let members: HashSet<_> = members.into_iter().collect();
    tasks.abort_matching(|key| !members.contains(key));
    while tasks.join_next().now_or_never().flatten().is_some() {}
    for member in members {
        if !tasks.contains_key(&member) {
            tasks.spawn(member.clone(), task(&member));
        }
    }
}
