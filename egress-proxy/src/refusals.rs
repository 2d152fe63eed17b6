//! Refusals, counted by lab, host and reason until the agent collects them.
//!
//! A lab chooses the hosts, so each lab has a fixed share of them. The rest are counted under `*`.

use std::{
    collections::HashMap,
    time::{SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;
use rootnode_proto::{LabId, egress};

use crate::policy::{Reason, Refusal};

/// More than anyone reads for one lab. The resolver has a share of its own beside the proxy's,
/// since it hears of many names that nobody misses.
const SHARE: usize = 32;
/// A reported host keeps its place this long after its last refusal. That bounds the new hosts
/// that a lab can report in a minute, and not just in a batch.
const PLACE_KEPT_MS: i64 = 60_000;
/// More than a host runs. It is reached only when labs come and go while nobody collects.
const MAX_LABS: usize = 1024;

#[derive(Default)]
pub struct Refusals(Mutex<HashMap<LabId, Tallies>>);

type Tallies = HashMap<Refusal, Tally>;

#[derive(Default)]
struct Tally {
    unreported: u64,
    last_unix_ms: i64,
}

impl Refusals {
    pub fn record(&self, lab: &LabId, refusal: &Refusal) {
        tracing::debug!(%lab, "refused {refusal}");
        self.record_at(lab, refusal, now_unix_ms());
    }

    /// Takes what has been counted since the last call.
    pub fn collect(&self) -> Vec<egress::Refusal> {
        self.collect_at(now_unix_ms())
    }

    fn record_at(&self, lab: &LabId, refusal: &Refusal, now: i64) {
        let mut labs = self.0.lock();
        if labs.len() >= MAX_LABS && !labs.contains_key(lab) {
            let last = |tallies: &Tallies| tallies.values().map(|tally| tally.last_unix_ms).max();
            let stalest = labs.iter().min_by_key(|(_, tallies)| last(tallies));
            if let Some(stalest) = stalest.map(|(lab, _)| lab.clone()) {
                labs.remove(&stalest);
            }
        }
        let tallies = labs.entry(lab.clone()).or_default();
        let by_resolver = |refusal: &Refusal| refusal.reason == Reason::DnsNotAllowed;
        let has_place = tallies.contains_key(refusal)
            || tallies.keys().filter(|r| by_resolver(r) == by_resolver(refusal)).count() < SHARE;
        let key = if has_place { refusal.clone() } else { Refusal::of_the_rest(refusal.reason) };
        let tally = tallies.entry(key).or_default();
        tally.unreported += 1;
        tally.last_unix_ms = now;
    }

    fn collect_at(&self, now: i64) -> Vec<egress::Refusal> {
        let mut collected = Vec::new();
        self.0.lock().retain(|lab, tallies| {
            tallies.retain(|refusal, tally| {
                if tally.unreported > 0 {
                    collected.push(egress::Refusal {
                        lab_id: lab.to_string(),
                        host: refusal.host().into(),
                        reason: refusal.reason.code().into(),
                        count: std::mem::take(&mut tally.unreported),
                        last_unix_ms: tally.last_unix_ms,
                    });
                }
                now - tally.last_unix_ms < PLACE_KEPT_MS
            });
            !tallies.is_empty()
        });
        collected
    }
}

fn now_unix_ms() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    elapsed.as_millis().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(collected: Vec<egress::Refusal>) -> Vec<String> {
        collected.into_iter().map(|refusal| refusal.host).collect()
    }

    #[test]
    fn a_full_share_outlasts_a_batch_and_frees_up_after_a_quiet_minute() {
        let (refusals, lab) = (Refusals::default(), LabId::random());
        for n in 0..SHARE {
            refusals.record_at(&lab, &Refusal::new(&format!("h{n}"), Reason::DnsNotAllowed), 0);
        }
        assert_eq!(refusals.collect_at(1).len(), SHARE);

        let late = Refusal::new("late", Reason::DnsNotAllowed);
        refusals.record_at(&lab, &late, 2);
        assert_eq!(hosts(refusals.collect_at(3)), ["*"]);
        refusals.record_at(&lab, &Refusal::new("proxied", Reason::NotAllowed), 4);
        assert_eq!(hosts(refusals.collect_at(PLACE_KEPT_MS)), ["proxied"]);
        refusals.record_at(&lab, &late, PLACE_KEPT_MS);
        assert_eq!(hosts(refusals.collect_at(PLACE_KEPT_MS)), ["late"]);
    }

    #[test]
    fn labs_that_come_and_go_unwatched_push_out_the_stalest() {
        let refusals = Refusals::default();
        for now in 0..MAX_LABS as i64 + 5 {
            refusals.record_at(&LabId::random(), &Refusal::nameless(Reason::NotTls), now);
        }
        let collected = refusals.collect_at(0);
        assert_eq!(collected.len(), MAX_LABS);
        assert!(collected.iter().all(|refusal| refusal.last_unix_ms >= 5));
    }
}
