//! The labs that are on the network now. The firewall and the proxy each follow this list, and a
//! lab waits until they have caught up with its own change. A burst of changes costs one update.

use std::{collections::BTreeMap, sync::Arc};

use rootnode_proto::{LabId, labhost::LabSpec};
use tokio::sync::watch;

use crate::{labs::Record, subnet::Subnet};

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Revision(u64);

#[derive(Clone, PartialEq)]
pub struct Member {
    pub subnet: Subnet,
    pub spec: Option<Arc<LabSpec>>,
}

#[derive(Clone, Default)]
pub struct Members {
    pub revision: Revision,
    pub labs: BTreeMap<LabId, Member>,
}

#[derive(Default)]
pub struct Roster(watch::Sender<Members>);

impl Roster {
    pub fn join(&self, record: &Record) -> Revision {
        let member = record.subnet.map(|subnet| Member { subnet, spec: record.spec.clone() });
        self.set(&record.lab_id, member)
    }

    pub fn leave(&self, id: &LabId) -> Revision {
        self.set(id, None)
    }

    fn set(&self, id: &LabId, member: Option<Member>) -> Revision {
        self.0.send_if_modified(|members| {
            let changed = members.labs.get(id) != member.as_ref();
            members.revision.0 += u64::from(changed);
            match member {
                Some(member) => members.labs.insert(id.clone(), member),
                None => members.labs.remove(id),
            };
            changed
        });
        self.0.borrow().revision
    }

    pub fn subscribe(&self) -> watch::Receiver<Members> {
        self.0.subscribe()
    }
}

/// How far one follower of the roster has come, and how its latest update went.
#[derive(Default)]
pub struct Follower(watch::Sender<Option<(Revision, Result<(), String>)>>);

impl Follower {
    pub fn publish(&self, revision: Revision, outcome: Result<(), String>) {
        self.0.send_replace(Some((revision, outcome)));
    }

    pub async fn reached(&self, wanted: Revision) -> Result<(), String> {
        let mut progress = self.0.subscribe();
        loop {
            if let Some((revision, outcome)) = &*progress.borrow_and_update()
                && *revision >= wanted
            {
                return outcome.clone();
            }
            progress.changed().await.map_err(|closed| closed.to_string())?;
        }
    }

    pub fn problem(&self) -> Option<String> {
        self.0.borrow().as_ref().and_then(|(_, outcome)| outcome.clone().err())
    }
}
