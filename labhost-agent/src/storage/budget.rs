//! How far one lab may grow, as pure decisions.
//!
//! Limits may add up to more than a disk. So besides its own limit, a lab that is large beside what
//! the disk has left may grow only a little further. That stops the lab that is filling the disk
//! before the host must refuse labs, and spares its classmates, who did not grow.

use std::collections::BTreeMap;

use super::{INODE_BYTES, Kind, MB, Resource, disks::Room};

/// What a lab may always still write, so that its student can delete something.
const SLACK: u64 = 16 * MB;
/// A lab crowds a disk when it holds this many times what is free above the floor.
const CROWDING: u64 = 4;
/// From then on it may take one part in this many of what is free.
const FURTHER_SHARE: u64 = 8;

#[derive(Clone, Default)]
pub struct Usage {
    pub held: BTreeMap<Resource, u64>,
    /// The part of its blocks that Docker's quota holds to `storage_mb`.
    pub under_quota: u64,
}

impl Usage {
    fn total(&self, kind: Kind) -> u64 {
        self.held.iter().filter(|((_, k), _)| *k == kind).map(|(_, bytes)| bytes).sum()
    }

    /// What counts towards `storage_mb`, and the same in words beside that limit.
    fn counted(&self, limit: u64) -> (u64, String) {
        let blocks = self.total(Kind::Blocks).saturating_sub(self.under_quota);
        let (inodes, limit_mb) = (self.total(Kind::Inodes), limit / MB);
        if inodes > blocks {
            let [files, most] = [inodes, limit].map(|bytes| bytes / INODE_BYTES);
            (inodes, format!("{files} files, and its {limit_mb} MB of storage allow {most}"))
        } else {
            (blocks, format!("{} MB of its {limit_mb} MB of storage", blocks / MB))
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// It need not be measured again before the disks have grown by `room`.
    Within {
        room: u64,
        warning: Option<String>,
    },
    Stop(String),
}

#[derive(Clone)]
pub struct Budget {
    limit: u64,
    /// Above `limit` only for a lab that came back over it.
    ceiling: u64,
    /// What it may hold of a disk that it crowds.
    allowed: BTreeMap<Resource, u64>,
    warned: bool,
}

impl Budget {
    /// With `resumed`, the lab may be over its limit when it is first judged.
    pub fn new(storage_mb: u32, resumed: bool) -> Self {
        let limit = u64::from(storage_mb) * MB;
        let ceiling = if resumed { u64::MAX } else { limit };
        Self { limit, ceiling, allowed: BTreeMap::new(), warned: false }
    }

    /// `rooms` must be no older than `usage`, or a lab that has just filled a disk would pass.
    pub fn judge(&mut self, usage: &Usage, rooms: &BTreeMap<Resource, Room>) -> Verdict {
        let (used, words) = usage.counted(self.limit);
        if used > self.ceiling {
            return Verdict::Stop(format!("the lab had {words}"));
        }
        let warn_at = self.limit / 5 * 4;
        let warning = (used >= warn_at && !self.warned).then(|| format!("the lab has {words}"));
        self.warned = used >= warn_at || self.warned && used > self.limit / 2;
        self.ceiling = if used > self.limit { self.ceiling.min(used + SLACK) } else { self.limit };
        let mut room = if self.warned { self.ceiling } else { warn_at }.saturating_sub(used);

        for (resource, disk) in rooms {
            let held = usage.held.get(resource).copied().unwrap_or_default();
            let further = held.saturating_add(SLACK.max(disk.free / FURTHER_SHARE));
            let crowds = held / CROWDING >= disk.free.saturating_sub(disk.floor);
            let allowed = self.allowed.entry(*resource).or_insert(further);
            *allowed = if crowds { further.min(*allowed) } else { further };
            if held > *allowed {
                let size = match resource.1 {
                    Kind::Blocks => format!("{} MB", held / MB),
                    Kind::Inodes => format!("{} files", held / INODE_BYTES),
                };
                let reason =
                    format!("the lab grew to {size} while the host's disk was nearly full");
                return Verdict::Stop(reason);
            }
            room = room.min(*allowed - held);
        }
        Verdict::Within { room, warning }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const FLOOR_MB: u64 = 1024;

    fn judge(budget: &mut Budget, kind: Kind, held_mb: u64, free_mb: u64) -> Verdict {
        let usage = Usage { held: [((1, kind), held_mb * MB)].into(), under_quota: 0 };
        let room = Room { free: free_mb * MB, floor: FLOOR_MB * MB, healthy: FLOOR_MB * MB };
        budget.judge(&usage, &[((1, kind), room)].into())
    }

    fn stops(verdict: Verdict) -> bool {
        matches!(verdict, Verdict::Stop(_))
    }

    #[test]
    fn files_count_towards_the_limit_however_small() {
        let verdict = judge(&mut Budget::new(100, false), Kind::Inodes, 101, 99_999);
        let reason = "the lab had 6464 files, and its 100 MB of storage allow 6400";
        assert_eq!(verdict, Verdict::Stop(reason.into()));
    }

    #[test]
    fn a_disk_that_fills_at_a_stroke_stops_the_lab_that_did_it_and_no_classmate() {
        let [mut filler, mut classmate] = [(); 2].map(|()| Budget::new(50_000, false));
        judge(&mut filler, Kind::Blocks, 0, 12_000);
        judge(&mut classmate, Kind::Blocks, 3000, 12_000);
        assert!(stops(judge(&mut filler, Kind::Blocks, 11_500, 0)));
        assert!(!stops(judge(&mut classmate, Kind::Blocks, 3500, 0)));
        assert!(!stops(judge(&mut classmate, Kind::Blocks, 4500, 10_500)));
    }

    #[test]
    fn a_lab_that_resumes_over_its_limit_may_shrink_and_not_grow() {
        let mut budget = Budget::new(100, true);
        let verdicts = [300, 310, 200, 220].map(|mb| judge(&mut budget, Kind::Blocks, mb, 99_999));
        assert_eq!(verdicts.map(stops), [false, false, false, true]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn a_lab_that_is_measured_when_due_is_stopped_before_the_host_must_refuse_labs(
            free_mb in 3000..2_000_000u64,
            kind in prop::sample::select(vec![Kind::Blocks, Kind::Inodes]),
            overshoots in prop::collection::vec(1..50u64, 100),
        ) {
            let (mut budget, mut held_mb) = (Budget::new(u32::MAX, false), 0);
            for overshoot in overshoots {
                match judge(&mut budget, kind, held_mb, free_mb - held_mb) {
                    Verdict::Within { room, .. } => held_mb += room / MB + overshoot,
                    Verdict::Stop(_) => {
                        prop_assert!(free_mb - held_mb > FLOOR_MB && held_mb > free_mb / 2);
                        return Ok(());
                    }
                }
            }
            prop_assert!(false, "it was never stopped");
        }
    }
}
