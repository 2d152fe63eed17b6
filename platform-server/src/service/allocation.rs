//! Finds an environment a lab: a warm one, or else room for a new one.

use rootnode_proto::labhost::LabSpec;
use uuid::Uuid;

use crate::{
    domain::{
        DesiredState,
        placement::{self, Refusal},
    },
    error::Result,
    store::{LabRecord, NewLab, Tx},
};

/// The lab that an environment needs.
pub struct Order<'a> {
    pub environment: Uuid,
    pub student_id: &'a str,
    pub template: &'a str,
    pub spec: &'a LabSpec,
    /// Kept work may go into a lab that is already running.
    pub opened_late: bool,
    /// Its room counts as free.
    pub replaces: Option<&'a LabRecord>,
}

/// A refusal writes nothing that would harm, so its transaction may go on.
pub async fn allocate(tx: &mut Tx, order: &Order<'_>) -> Result<LabRecord> {
    let Order { student_id, template, spec, .. } = *order;
    let work_version =
        if spec.keep.is_empty() { None } else { tx.work_version(student_id, template).await? };
    let new = NewLab { template, spec, environment: Some(order.environment), work_version };
    if (work_version.is_none() || order.opened_late)
        && let Some(warm) = tx.claim_warm_lab(&new).await?
    {
        return Ok(warm);
    }

    let (mut hosts, need) = (tx.lock_capacity(None).await?, placement::need(spec));
    let leaving = order.replaces.filter(|old| old.desired != DesiredState::Absent && !old.released);
    if let Some(old) = leaving
        && let Some(host) = hosts.iter_mut().find(|host| host.id() == old.lab_host_id)
    {
        host.status.reserved = host.status.reserved - old.resources;
    }
    let host = placement::for_student(&hosts, spec)?;
    let mut free = host.free();
    while let Some(lacking) = placement::shortage(free, need) {
        // Other students may have just claimed them.
        let full = || Refusal::Full(host.out_of(lacking));
        let mut warm = tx.lock_newest_warm_lab(host.id()).await?.ok_or_else(full)?;
        tx.want(&mut warm, DesiredState::Absent, false).await?;
        free = free + warm.resources;
    }
    tx.insert_lab(host.id(), &new, host.admits(need)).await
}
