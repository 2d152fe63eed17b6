//! Reads and fills warm pools, and drops the warm labs that fail.

use chrono::Utc;
use rootnode_api::Pool;
use rootnode_platform::Notification;
use rootnode_proto::labhost::Phase;

use crate::{
    config::Policy,
    domain::{DesiredState, placement, pool},
    error::Result,
    hosts::report::Report,
    store::{LabRecord, NewLab, Store, Tx, with_deadline},
};

pub async fn pools(store: &Store, policy: &Policy) -> Result<Vec<Pool>> {
    let (hosts, mut pools) = (store.hosts().await?, store.pools(policy).await?);
    for pool in &mut pools {
        pool.room = placement::room_for(&hosts, &policy.templates[&pool.template].spec);
    }
    Ok(pools)
}

/// How many more students' labs of the template fit the fleet.
pub(super) async fn room_for(store: &Store, template: &str, policy: &Policy) -> Result<i64> {
    let Some(template) = policy.templates.get(template) else { return Ok(0) };
    Ok(placement::room_for(&store.hosts().await?, &template.spec))
}

fn labs_to_start(pool: &Pool) -> i64 {
    let retry_due = pool.retry_at.map(|at| at <= Utc::now());
    pool::labs_to_start(pool.warm, pool.ready, pool.starting, retry_due)
}

/// Starts what the pools lack, as far as hosts are idle and have room.
pub async fn refill_pools(store: &Store, policy: &Policy) -> Result<()> {
    with_deadline(async {
        let mut tx = store.begin().await?;
        // A class that is arriving has the hosts and the database to itself.
        if tx.pools(policy).await?.iter().all(|pool| labs_to_start(pool) <= 0)
            || tx.students_are_arriving().await?
        {
            return Ok(());
        }
        let mut hosts = tx.lock_capacity(None).await?;
        let mut pools = tx.pools(policy).await?;
        // The emptiest first, so that one large pool does not starve the rest.
        pools.sort_by_key(|pool| pool.ready + pool.starting);
        for pool in pools {
            let (template, spec) = (&*pool.template, &policy.templates[&pool.template].spec);
            let (new, need) = (
                NewLab { template, spec, environment: None, work_version: None },
                placement::need(spec),
            );
            for _ in 0..labs_to_start(&pool) {
                let Some(host) = placement::for_pool(&hosts, spec) else { break };
                let lab = tx.insert_lab(host.id(), &new, true).await?;
                hosts
                    .iter_mut()
                    .filter(|host| host.id() == lab.lab_host_id)
                    .for_each(|host| host.start(need));
                tx.notify(Notification::Host(lab.lab_host_id));
            }
        }
        tx.commit().await
    })
    .await
}

/// What a report on a warm lab means for its pool. One that fails or falls ill is dropped.
pub(super) async fn note(tx: &mut Tx, lab: &mut LabRecord, report: &Report) -> Result<()> {
    let problem = match (&report.failure, report.phase, &report.facts.degraded) {
        (Some(failure), ..) => format!("{}: {}", failure.code, failure.detail),
        (None, Phase::Running, Some(why)) => format!("degraded: {why}"),
        (None, Phase::Running, None) => return tx.forget_pool_failures(lab).await,
        _ => return Ok(()),
    };
    tracing::warn!(lab = %lab.lab_id, ?problem, "dropping a warm lab");
    tx.want(lab, DesiredState::Absent, false).await?;
    let failures = tx.count_pool_failure(lab, &problem).await?;
    tx.put_off_pool(lab, pool::back_off(failures)).await
}
