//! The parts of the host that a lab's task works with.

use std::sync::Arc;

use crate::{
    bandwidth::Bandwidth,
    docker::Docker,
    labs::Labs,
    oom::OomWatch,
    outbox::Outbox,
    roster::{Follower, Roster},
    slots::StartSlots,
    storage::{Disks, Meter},
    work::Staging,
};

pub struct Converger {
    pub labs: Arc<Labs>,
    pub docker: Arc<Docker>,
    pub disks: Arc<Disks>,
    pub bandwidth: Bandwidth,
    pub oom: Arc<OomWatch>,
    pub roster: Arc<Roster>,
    pub firewall: Arc<Follower>,
    pub proxy: Arc<Follower>,
    pub outbox: Arc<Outbox>,
    pub work: Arc<Staging>,
    pub start_slots: Arc<StartSlots>,
}

impl Converger {
    pub(super) fn meter(&self) -> Meter<'_> {
        Meter { docker: &self.docker, disks: &self.disks, outbox: &self.outbox }
    }
}
