//! Every lab this host knows: its durable record, and what was last seen of it.
//!
//! A record changes on disk first and in memory second, one writer at a time. What a lab's task
//! says counts only while the attempt it worked on still stands.

mod ledger;
mod record;

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

pub use record::{DesiredState, Record};
use rootnode_proto::{
    LabId,
    labhost::{LabReport, Phase, Rejection, WantedLab},
};
use tokio::sync::{Mutex, Notify, watch};

use self::ledger::Ledger;
use crate::subnet::{Pool, Subnet};

/// Far longer than any request can be under way.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// What a lab's task last saw. It is found out again after a restart.
#[derive(Clone, Default, PartialEq)]
pub struct Seen {
    /// The goal is reached, or the failure is tidied up.
    pub settled: bool,
    pub container_id: String,
    pub network_id: String,
    pub degraded: String,
    pub storage_enforcement: &'static str,
    /// Why a stop or removal keeps failing.
    pub blocked: String,
}

/// How a lab's task is woken.
#[derive(Default)]
pub struct Signals {
    pub attempt: watch::Sender<u64>,
    /// Docker disagrees with a settled lab.
    pub recheck: Notify,
}

struct Entry {
    record: Record,
    seen: Seen,
    /// The value of [`State::version`] when the entry last changed.
    version: u64,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct State {
    entries: HashMap<LabId, Entry>,
    version: u64,
    last_subnet: Option<Subnet>,
}

pub struct Labs {
    state: watch::Sender<State>,
    ledger: Mutex<Ledger>,
    pub pool: Pool,
}

#[derive(Default)]
pub struct Accepted {
    /// Labs that need a task.
    pub new: Vec<LabId>,
    pub rejected: Vec<Rejection>,
}

impl Labs {
    pub fn open(state_dir: &Path, pool: Pool) -> anyhow::Result<Self> {
        let (ledger, records) = Ledger::open(state_dir)?;
        let mut state = State::default();
        records.into_iter().for_each(|record| state.put(record));
        Ok(Self { state: watch::Sender::new(state), ledger: Mutex::new(ledger), pool })
    }

    async fn commit(&self, ledger: &Ledger, records: Vec<Record>) -> anyhow::Result<()> {
        ledger.write(records.clone()).await?;
        self.state.send_modify(|state| records.into_iter().for_each(|record| state.put(record)));
        Ok(())
    }

    /// Fences and records wanted states. The caller must not cancel it.
    pub async fn accept(&self, wanted: Vec<WantedLab>) -> anyhow::Result<Accepted> {
        let ledger = self.ledger.lock().await;
        let (mut accepted, mut changed) = (Accepted::default(), HashMap::new());
        for wanted in wanted {
            let lab_id = wanted.lab_id.clone();
            let outcome = lab_id.parse().map_err(|error| format!("{error}")).and_then(|id| {
                let held = changed.get(&id).cloned().or_else(|| self.record(&id));
                let blank = Record::new(id.clone(), DesiredState::Stopped);
                // Whatever the answer, the caller hears the lab's state again.
                self.state.send_modify(|state| state.touch(&id));
                let next = held.as_ref().unwrap_or(&blank).accept(wanted)?;
                accepted.new.extend(held.is_none().then(|| id.clone()));
                changed.extend((held.as_ref() != Some(&next)).then_some((id, next)));
                Ok(())
            });
            accepted.rejected.extend(outcome.err().map(|reason| Rejection { lab_id, reason }));
        }
        if !changed.is_empty() {
            self.commit(&ledger, changed.values().cloned().collect()).await?;
        }
        for (lab, record) in &changed {
            let (generation, request_id) = (record.generation, record.request_id());
            tracing::info!(%lab, generation, goal = ?record.goal, request_id, "accepted");
        }
        Ok(accepted)
    }

    /// Takes in a lab that only Docker knew. False when it is known after all.
    pub async fn adopt(&self, record: Record) -> anyhow::Result<bool> {
        let ledger = self.ledger.lock().await;
        let unknown = self.record(&record.lab_id).is_none();
        if unknown {
            self.commit(&ledger, vec![record]).await?;
        }
        Ok(unknown)
    }

    /// Changes a record durably, unless its attempt has moved on since `worked_on`.
    pub async fn amend(
        &self,
        worked_on: &Record,
        change: impl FnOnce(&mut Record),
    ) -> anyhow::Result<()> {
        let ledger = self.ledger.lock().await;
        let Some(held) = self.record(&worked_on.lab_id) else { return Ok(()) };
        let mut next = held.clone();
        change(&mut next);
        if held.attempt == worked_on.attempt && next != held {
            self.commit(&ledger, vec![next]).await?;
        }
        Ok(())
    }

    /// Gives the lab a subnet, if the pool has one left.
    pub async fn assign_subnet(&self, record: &Record) -> anyhow::Result<bool> {
        let mut found = false;
        let assign = |record: &mut Record| {
            let state = self.state.borrow();
            let used: HashSet<_> = state.entries.values().filter_map(|e| e.record.subnet).collect();
            record.subnet = self.pool.next_free(state.last_subnet, &used);
            found = record.subnet.is_some();
        };
        self.amend(record, assign).await?;
        Ok(found)
    }

    /// Notes what a task sees, unless the attempt has moved on since `worked_on`.
    pub fn see(&self, worked_on: &Record, change: impl FnOnce(&mut Seen)) {
        self.state.send_if_modified(|state| {
            let Some(entry) = state.entries.get_mut(&worked_on.lab_id) else { return false };
            let mut next = entry.seen.clone();
            change(&mut next);
            let changed = entry.record.attempt == worked_on.attempt && next != entry.seen;
            if changed {
                entry.seen = next;
                state.touch(&worked_on.lab_id);
            }
            changed
        });
    }

    pub async fn forget_old_tombstones(&self) {
        let ledger = self.ledger.lock().await;
        let old = |entry: &Entry| {
            entry.record.removed_at.is_some_and(|at| at.elapsed().is_ok_and(|t| t > TOMBSTONE_LIFE))
        };
        let mut forgotten = Vec::new();
        self.state.send_if_modified(|state| {
            forgotten.extend(state.entries.extract_if(|_, entry| old(entry)).map(|(id, _)| id));
            false
        });
        for id in forgotten {
            // A file that stays is loaded and forgotten again after the next restart.
            let _ = ledger.delete(&id).await;
        }
    }

    fn read<T>(&self, id: &LabId, read: impl FnOnce(&Entry) -> T) -> Option<T> {
        self.state.borrow().entries.get(id).map(read)
    }

    pub fn record(&self, id: &LabId) -> Option<Record> {
        self.read(id, |entry| entry.record.clone())
    }

    pub fn report(&self, id: &LabId) -> Option<LabReport> {
        self.read(id, Entry::report)
    }

    pub fn signals(&self, id: &LabId) -> Option<Arc<Signals>> {
        self.read(id, |entry| entry.signals.clone())
    }

    /// Every record but the tombstones.
    pub fn live(&self) -> Vec<Record> {
        let state = self.state.borrow();
        let records = state.entries.values().map(|entry| &entry.record);
        records.filter(|record| record.removed_at.is_none()).cloned().collect()
    }

    /// The labs that changed after `version`, or without one, all that are not absent. Also the
    /// version to ask with next.
    pub fn reports_since(&self, version: Option<u64>) -> (Vec<LabReport>, u64) {
        let state = self.state.borrow();
        let wanted = |entry: &&Entry| match version {
            Some(version) => entry.version > version,
            None => entry.record.removed_at.is_none(),
        };
        (state.entries.values().filter(wanted).map(Entry::report).collect(), state.version)
    }

    pub fn version(&self) -> u64 {
        self.state.borrow().version
    }

    pub async fn changed_since(&self, version: u64) {
        let _ = self.state.subscribe().wait_for(|state| state.version > version).await;
    }
}

impl State {
    fn put(&mut self, record: Record) {
        let id = record.lab_id.clone();
        let entry = self.entries.entry(id.clone()).or_insert_with(|| Entry {
            record: record.clone(),
            seen: Seen::default(),
            version: 0,
            signals: Arc::default(),
        });
        if entry.record.subnet.is_none() && record.subnet.is_some() {
            self.last_subnet = record.subnet;
        }
        if (entry.record.attempt, &entry.record.failure) != (record.attempt, &record.failure) {
            entry.seen.settled = false;
            entry.seen.blocked.clear();
        }
        entry.signals.attempt.send_replace(record.attempt);
        entry.record = record;
        self.touch(&id);
    }

    fn touch(&mut self, id: &LabId) {
        if let Some(entry) = self.entries.get_mut(id) {
            self.version += 1;
            entry.version = self.version;
        }
    }
}

impl Entry {
    fn report(&self) -> LabReport {
        let Self { record, seen, .. } = self;
        let phase = match record.goal {
            _ if record.removed_at.is_some() => Phase::Absent,
            _ if !seen.settled => Phase::Converging,
            _ if record.failure.is_some() => Phase::Failed,
            DesiredState::Running => Phase::Running,
            DesiredState::Stopped => Phase::Stopped,
            DesiredState::Absent => Phase::Converging,
        };
        LabReport {
            lab_id: record.lab_id.to_string(),
            generation: record.generation,
            phase: phase.into(),
            failure: record.failure.clone().filter(|_| phase == Phase::Failed),
            container_id: seen.container_id.clone(),
            network_id: seen.network_id.clone(),
            subnet: record.subnet.map(|subnet| subnet.to_string()).unwrap_or_default(),
            address: record.subnet.map(|subnet| subnet.address().to_string()).unwrap_or_default(),
            degraded: seen.degraded.clone(),
            blocked: if phase == Phase::Converging { seen.blocked.clone() } else { String::new() },
            deadline: record.deadline,
            storage_enforcement: seen.storage_enforcement.into(),
            reserve_memory_mb: record.spec.as_ref().map_or(0, |spec| spec.reserve_memory_mb),
            reserve_milli_cpus: record.spec.as_ref().map_or(0, |spec| spec.reserve_milli_cpus),
        }
    }
}
