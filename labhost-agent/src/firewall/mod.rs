//! Keeps the table `inet rootnode` equal to the roster, whoever else edits nftables.
//!
//! It writes to no other table, and leaves its own in place when the agent stops.

mod batch;
mod monitor;
pub mod nft;
mod ruleset;
mod syntax;

use std::{convert::Infallible, sync::Arc, time::Duration};

use rootnode_proto::labhost::NoticeKind;
use tokio::{sync::watch, time::timeout};

pub use self::ruleset::{TABLE, fixed_chains};
use self::{batch::Existing, monitor::Monitor, nft::Listing};
use crate::{
    outbox::Outbox,
    roster::{Follower, Members},
    settings::Settings,
};

/// After a failure or a repair, so that a fight with another program does not take a whole core.
const PAUSE: Duration = Duration::from_millis(250);

/// What is known of the kernel's table.
enum Table {
    Holds(Members),
    Unknown,
    Tampered,
}

impl Table {
    /// The table once `seen` batches have changed it, of which `ours` should be ours.
    fn after(self, ours: usize, seen: Option<usize>) -> Self {
        match seen {
            Some(seen) if seen > ours => Self::Tampered,
            Some(seen) if seen == ours => self,
            _ => Self::Unknown,
        }
    }
}

pub struct Firewall {
    pub settings: Arc<Settings>,
    pub progress: Arc<Follower>,
    pub outbox: Arc<Outbox>,
}

impl Firewall {
    pub async fn run(self, mut roster: watch::Receiver<Members>) {
        loop {
            let mut members = Members::default();
            let Err(error) = self.follow(&mut roster, &mut members).await;
            let error = format!("{error:#}");
            if self.progress.problem().as_ref() != Some(&error) {
                tracing::error!("no lab starts without the firewall: {error}");
            }
            self.progress.publish(members.revision, Err(error));
            let _ = timeout(PAUSE, roster.changed()).await;
        }
    }

    /// Leaves in `members` the roster that it failed to write.
    async fn follow(
        &self,
        roster: &mut watch::Receiver<Members>,
        members: &mut Members,
    ) -> anyhow::Result<Infallible> {
        *members = roster.borrow_and_update().clone();
        let (mut monitor, mut table) = (Monitor::open()?, Table::Unknown);
        loop {
            table = table.after(0, monitor.batches()?);
            if let Table::Holds(held) = &table {
                self.progress.publish(held.revision, Ok(()));
            }
            table = match table {
                Table::Holds(held) if held.revision == members.revision => {
                    tokio::select! {
                        () = monitor.stirred() => {}
                        changed = roster.changed() => changed?,
                    }
                    Table::Holds(held)
                }
                Table::Holds(held) => match batch::change(&held, members, &self.settings) {
                    Some(change) => load(&mut monitor, nft::load(&change), 1, members)
                        .await
                        .unwrap_or_else(|error| {
                            tracing::warn!("the whole table will be written again: {error:#}");
                            Table::Unknown
                        }),
                    None => Table::Holds(members.clone()),
                },
                Table::Unknown => self.rewrite(&mut monitor, members).await?,
                Table::Tampered => {
                    let table =
                        self.load_whole(&mut monitor, &Existing::Untrusted, members).await?;
                    let detail =
                        "something else changed the table inet rootnode, and it was put back";
                    self.outbox.notice(None, NoticeKind::FirewallRepaired, detail.into());
                    let _ = timeout(PAUSE, roster.changed()).await;
                    table
                }
            };
            *members = roster.borrow_and_update().clone();
        }
    }

    /// Without losing a packet, if the table that is there allows it.
    async fn rewrite(&self, monitor: &mut Monitor, members: &Members) -> anyhow::Result<Table> {
        let chains = Listing::read().await?.chains();
        match self.load_whole(monitor, &Existing::Chains(&chains), members).await {
            Ok(table) => Ok(table),
            Err(_) => self.load_whole(monitor, &Existing::Untrusted, members).await,
        }
    }

    async fn load_whole(
        &self,
        monitor: &mut Monitor,
        existing: &Existing<'_>,
        members: &Members,
    ) -> anyhow::Result<Table> {
        let both = async {
            nft::load(&batch::whole(members, &self.settings, existing)).await?;
            nft::load_expiry().await
        };
        load(monitor, both, 2, members).await
    }
}

/// `loading` sends the kernel this many `batches`, which leave the table for `members`.
async fn load(
    monitor: &mut Monitor,
    loading: impl Future<Output = anyhow::Result<()>>,
    batches: usize,
    members: &Members,
) -> anyhow::Result<Table> {
    let loaded = loading.await;
    // Counted after a failure too, since a batch may have gone in all the same.
    let seen = monitor.batches()?;
    loaded?;
    let applied = seen.is_none_or(|seen| seen >= batches);
    anyhow::ensure!(applied, "nft succeeded, but the kernel's table did not change");
    Ok(Table::Holds(members.clone()).after(batches, seen))
}
