//! Keeps the table `inet rootnode` equal to the roster, whoever else edits nftables.
//!
//! It writes to no other table, and leaves its own in place when the agent stops.

pub mod nft;
mod ruleset;
mod syntax;

use std::{fs, sync::Arc, time::Duration};

use anyhow::Context;
use rootnode_proto::{LabId, labhost::NoticeKind};

pub use self::ruleset::{TABLE, fixed_chains};
use self::{nft::Listing, ruleset::Existing};
use crate::{host::Host, roster::Members};

/// With the time to list and rewrite a large table, a repair stays well under 2 s.
const CHECK_EVERY: Duration = Duration::from_millis(250);

/// The table as it was read back after a write. nft normalises rules, so this is the only thing
/// that a later listing can be compared with.
struct Baseline {
    listing: Listing,
    generation: u32,
    /// Nobody else changed nftables between our write and the listing.
    certain: bool,
}

pub async fn run(host: Arc<Host>) {
    let mut roster = host.roster.subscribe();
    let mut baseline = None;
    loop {
        let changed = roster.has_changed().unwrap_or_default();
        if changed || !baseline.as_ref().is_some_and(Baseline::is_current) {
            let members = roster.borrow_and_update().clone();
            match update(&host, &members, baseline.take(), changed).await {
                Ok(next) => baseline = Some(next),
                Err(error) => {
                    let error = format!("{error:#}");
                    if host.firewall.problem().as_ref() != Some(&error) {
                        tracing::error!("no lab starts without the firewall: {error}");
                    }
                    host.firewall.publish(members.revision, Err(error));
                }
            }
        }
        let _ = tokio::time::timeout(CHECK_EVERY, roster.clone().changed()).await;
    }
}

impl Baseline {
    fn is_current(&self) -> bool {
        self.certain && nft::generation().is_ok_and(|now| now == self.generation)
    }
}

async fn update(
    host: &Host,
    members: &Members,
    baseline: Option<Baseline>,
    roster_changed: bool,
) -> anyhow::Result<Baseline> {
    let generation = nft::generation()?;
    let (listing, tampered) = match baseline {
        Some(baseline) if baseline.generation == generation => (baseline.listing, false),
        Some(baseline) => {
            let listing = Listing::read().await?;
            let tampered = listing != baseline.listing;
            if !tampered && !roster_changed && baseline.certain {
                return Ok(Baseline { generation, ..baseline });
            }
            (listing, tampered)
        }
        None => (Listing::read().await?, false),
    };

    let load = async |existing| {
        let before = nft::generation()?;
        nft::load(&ruleset::build(members, host.settings.subnet_pool.0, &existing)).await?;
        anyhow::Ok(before)
    };
    let chains = listing.chains();
    let flushed = if tampered { None } else { load(Existing::Chains(&chains)).await.ok() };
    let before = match flushed {
        Some(before) => before,
        None => load(Existing::Untrusted).await?,
    };
    host.firewall.publish(members.revision, Ok(()));
    if tampered {
        let detail = "something else changed the table inet rootnode, and it was put back";
        host.outbox.notice(None, NoticeKind::FirewallRepaired, detail.into());
    }

    // Read before the listing too, so that a change during it is looked at again.
    let generation = nft::generation()?;
    let listing = Listing::read().await?;
    Ok(Baseline { listing, generation, certain: nft::generation()? == before.wrapping_add(1) })
}

/// An `inet` table does not see ARP. With this setting the host answers only for the bridge's own
/// address and only within its subnet, so a lab can neither probe for the host's other addresses
/// nor fill the neighbour table that all labs share.
pub fn restrict_arp(id: &LabId) -> anyhow::Result<()> {
    let setting = format!("/proc/sys/net/ipv4/conf/{}/arp_ignore", id.bridge_name());
    fs::write(&setting, "2").with_context(|| format!("writing {setting}"))
}
