//! The labs that the proxy serves, and each one's share of it.
//!
//! A connection is admitted under the same lock that removes a lab. So once [`Lab::closed`] has
//! returned, no connection of that lab is open and none can follow.

mod roster;

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use ipnet::Ipv4Net;
use parking_lot::RwLock;
use rootnode_proto::LabId;
use tokio::sync::Semaphore;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

pub use self::roster::{Pair, Roster};
use crate::policy::Rules;

/// Connections past its cap that a lab may hold only to be told so.
const SPARE_CONNECTIONS: usize = 4;
/// An image pull fetches three layers at once. Further tunnels copy their bytes instead.
const PIPES_PER_LAB: usize = 8;
/// Lookups that hang hold a socket each, and a place in the queue to the DNS server.
const LOOKUPS_AT_ONCE: usize = 4;
/// A DNS server that throttles this host would do so for every lab on it.
const LOOKUPS_A_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();
const LOOKUP_BURST: NonZeroU32 = NonZeroU32::new(250).unwrap();
/// Open files set aside for listeners, pipes and the control socket.
const RESERVED_FILES: usize = 256;
/// Open files set aside for each lab: its resolver socket, its lookups and its spare connections.
const FILES_PER_LAB: usize = 1 + LOOKUPS_AT_ONCE + SPARE_CONNECTIONS;

pub struct Lab {
    pub id: LabId,
    pub allow: Rules,
    pub lookups: Semaphore,
    pub lookup_rate: DefaultDirectRateLimiter,
    pub pipes: Semaphore,
    /// Every task that holds a socket for this lab.
    pub tasks: TaskTracker,
    pub removed: CancellationToken,
    connections: AtomicUsize,
}

impl Lab {
    fn new(id: LabId, allow: Rules) -> Self {
        Self {
            id,
            allow,
            lookups: Semaphore::new(LOOKUPS_AT_ONCE),
            lookup_rate: RateLimiter::direct(
                Quota::per_second(LOOKUPS_A_SECOND).allow_burst(LOOKUP_BURST),
            ),
            pipes: Semaphore::new(PIPES_PER_LAB),
            tasks: TaskTracker::new(),
            removed: CancellationToken::new(),
            connections: AtomicUsize::new(0),
        }
    }

    /// Waits until the lab is removed and its connections are closed.
    pub async fn closed(&self) {
        self.tasks.wait().await;
    }
}

pub enum Admission {
    Seated(Seat),
    /// The lab is over its cap, and has used up its spare connections too.
    Full(Arc<Lab>),
    Stranger,
}

/// One connection's place in the counts, given back on drop.
pub struct Seat {
    pub lab: Arc<Lab>,
    /// The lab is over its cap: the connection is good only for saying so.
    pub spare: bool,
    total: Arc<AtomicUsize>,
    _tracked: TaskTrackerToken,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lab.connections.fetch_sub(1, Relaxed);
        self.total.fetch_sub(1, Relaxed);
    }
}

pub struct Labs {
    current: RwLock<Current>,
    total: Arc<AtomicUsize>,
    cap: usize,
    open_files: usize,
}

#[derive(Default)]
struct Current {
    labs: HashMap<Pair, Arc<Lab>>,
    /// All of IPv4 until the agent says otherwise, which leaves nothing to dial.
    pool: Ipv4Net,
}

impl Labs {
    pub fn new(cap: usize, open_files: u64) -> Self {
        let open_files = open_files.try_into().unwrap_or(usize::MAX);
        Self { current: RwLock::default(), total: Arc::default(), cap, open_files }
    }

    pub fn get(&self, pair: Pair) -> Option<Arc<Lab>> {
        self.current.read().labs.get(&pair).cloned()
    }

    pub fn pool(&self) -> Ipv4Net {
        self.current.read().pool
    }

    pub fn admit(&self, pair: Pair) -> Admission {
        let current = self.current.read();
        let Some(lab) = current.labs.get(&pair).cloned() else { return Admission::Stranger };
        let held = lab.connections.fetch_add(1, Relaxed);
        let cap = self.cap_now(current.labs.len(), self.total.fetch_add(1, Relaxed));
        let _tracked = lab.tasks.token();
        let seat = Seat { lab, spare: held >= cap, total: self.total.clone(), _tracked };
        if held < cap.saturating_add(SPARE_CONNECTIONS) {
            Admission::Seated(seat)
        } else {
            Admission::Full(seat.lab.clone())
        }
    }

    /// The caps of all labs may add up to more files than the process can open. So half of the
    /// files go to whoever comes first, and the other half is kept in equal shares.
    fn cap_now(&self, labs: usize, total: usize) -> usize {
        let files = self.open_files.saturating_sub(RESERVED_FILES + labs * FILES_PER_LAB);
        let connections = files / 2;
        let half = connections / 2;
        if total < half { self.cap } else { self.cap.min((half / labs).max(1)) }
    }

    /// Serves `roster` from now on. Returns the labs that it drops or changes, which are closing.
    pub fn replace(&self, roster: Roster) -> Vec<Arc<Lab>> {
        let mut current = self.current.write();
        let mut previous = std::mem::take(&mut current.labs);
        let mut dropped = Vec::new();
        current.pool = roster.pool;
        for (pair, (id, allow)) in roster.labs {
            let lab = match previous.remove(&pair) {
                Some(lab) if lab.id == id && lab.allow == allow => lab,
                other => {
                    dropped.extend(other);
                    Arc::new(Lab::new(id, allow))
                }
            };
            current.labs.insert(pair, lab);
        }
        drop(current);
        dropped.extend(previous.into_values());
        for lab in &dropped {
            lab.removed.cancel();
            lab.tasks.close();
        }
        dropped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_labs_cannot_take_the_open_files_that_the_last_one_needs() {
        const OPEN_FILES: usize = 2048;
        let pair = |n| Pair { address: [10, 0, n, 2].into(), gateway: [10, 0, n, 1].into() };
        let labs = Labs::new(256, OPEN_FILES as u64);
        let listed = (0..20).map(|n| (pair(n), (LabId::random(), Rules::default()))).collect();
        labs.replace(Roster { labs: listed, pool: Ipv4Net::default() });

        let mut seats = Vec::new();
        for n in 0..20 {
            let before = seats.len();
            while let Admission::Seated(seat @ Seat { spare: false, .. }) = labs.admit(pair(n)) {
                seats.push(seat);
            }
            assert!((20..=256).contains(&(seats.len() - before)), "lab {n}");
        }
        assert!(seats.len() * 2 + RESERVED_FILES <= OPEN_FILES);
    }
}
