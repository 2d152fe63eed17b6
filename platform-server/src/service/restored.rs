//! A database that is restored from a backup has forgotten every extension since. Each lab's host
//! keeps the latest, and is asked before anything on it is reaped.
//!
//! A host may lie, so its word only spares its own labs, and for no longer than an extension could.

use crate::{
    domain::expiry::LONGEST_EXTENSION,
    error::Result,
    hosts::report::Report,
    store::{Store, with_deadline},
};

pub async fn recover_deadlines(store: &Store, host: &str, listing: &[Report]) -> Result<()> {
    let unknown = store.unknown_deadlines(host, listing).await?;
    for (id, deadline) in &unknown {
        with_deadline(async {
            let mut env = store.lock(*id).await?;
            let longest = env.now + LONGEST_EXTENSION;
            let until = deadline.at.map_or(longest, |at| at.min(longest));
            env.clock.spare(until);
            env.tx.send_deadlines(vec![(env.lab.lab_id.as_str(), Some(until))]).await?;
            env.commit().await
        })
        .await?;
    }
    if !unknown.is_empty() {
        let labs = unknown.len();
        tracing::warn!(
            labs,
            "the host knows of later ends than the database, which now keeps to them"
        );
    }
    Ok(())
}
