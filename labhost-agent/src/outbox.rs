//! Notices and refusals on their way to the platform.
//!
//! They wait, bounded, while nobody watches. What is in flight when a connection drops is lost:
//! they inform, and no state rests on them.

use std::collections::VecDeque;

use rootnode_proto::{
    LabId,
    egress::Refusal,
    labhost::{Notice, NoticeKind},
};
use tokio::sync::watch;

/// Of each kind. A full queue still fits one gRPC message.
const CAPACITY: usize = 2000;

#[derive(Default)]
pub struct Outbox {
    pub notices: Queue<Notice>,
    pub refusals: Queue<Refusal>,
}

impl Outbox {
    pub fn notice(&self, lab: Option<&LabId>, kind: NoticeKind, detail: String) {
        let lab_id = lab.map(LabId::to_string).unwrap_or_default();
        tracing::warn!(lab = lab_id, "{detail}");
        self.notices.push([Notice { lab_id, kind: kind.into(), detail }]);
    }
}

#[derive(Default)]
pub struct Queue<T>(watch::Sender<Ring<T>>);

#[derive(Default)]
struct Ring<T> {
    items: VecDeque<T>,
    /// How many were ever pushed, and how many of those some reader has taken.
    pushed: usize,
    delivered: usize,
}

impl<T: Clone> Queue<T> {
    pub fn push(&self, items: impl IntoIterator<Item = T>) {
        self.0.send_modify(|ring| {
            for item in items {
                if ring.items.len() == CAPACITY {
                    ring.items.pop_front();
                }
                ring.items.push_back(item);
                ring.pushed += 1;
            }
        });
    }

    /// A reader that starts with what nobody has taken. Readers do not take from each other.
    pub fn reader(&self) -> Reader<T> {
        Reader { position: self.0.borrow().delivered, queue: self.0.clone() }
    }
}

pub struct Reader<T> {
    queue: watch::Sender<Ring<T>>,
    position: usize,
}

impl<T: Clone> Reader<T> {
    pub async fn ready(&self) {
        let _ = self.queue.subscribe().wait_for(|ring| ring.pushed > self.position).await;
    }

    pub fn take(&mut self) -> Vec<T> {
        let mut taken = Vec::new();
        self.queue.send_if_modified(|ring| {
            let old = ring.items.len().saturating_sub(ring.pushed - self.position);
            taken.extend(ring.items.range(old..).cloned());
            (self.position, ring.delivered) = (ring.pushed, ring.pushed);
            false
        });
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_items_wait_for_a_reader_and_reach_every_reader_once() {
        let queue = Queue::default();
        queue.push(0..CAPACITY + 5);
        let mut first = queue.reader();
        assert_eq!(first.take(), (5..CAPACITY + 5).collect::<Vec<_>>());
        let mut second = queue.reader();
        queue.push([7]);
        assert_eq!((first.take(), second.take(), first.take()), (vec![7], vec![7], vec![]));
    }
}
