//! Renews certificates: this server's own and, where it can read the CA's key, everyone else's.
//!
//! It takes no lease, since a host's lease may be with a server that lacks the key. Two renewals
//! of one certificate are safe.

use std::time::Duration;

use anyhow::Context;
use rootnode_certs::{Authority, Role, tls::Files};
use rootnode_platform::{dial::explain, renewal};
use rootnode_proto::labhost::{
    BeginRequest, InstallRequest, certificate_client::CertificateClient,
};
use rootnode_service::repeat;
use tokio::time::{Instant, sleep};
use tokio_util::task::JoinMap;
use tracing::Instrument;

use super::task_set;
use crate::{
    hosts::{Address, AgentChannel},
    store::Store,
};

const FOLLOW_HOSTS_EVERY: Duration = Duration::from_secs(2);
/// Notices a host's certificate that an operator has replaced.
const VISIT_AT_LEAST_EVERY: Duration = Duration::from_secs(10 * 60);
/// A visit that fails, or that renews, is followed by this many looks without one: half a minute,
/// unless certificates are short-lived. So no host makes the CA sign or the log grow any faster.
const LOOKS_OF_REST: u32 = 30;

pub async fn run(store: Store) -> anyhow::Result<()> {
    let (mut hosts, mut identities) = (JoinMap::new(), JoinMap::new());
    loop {
        let addresses = store.host_addresses().await?.into_iter();
        let with_files = |address: Address| address.tls_files().ok().map(|files| (address, files));
        task_set::follow(&mut hosts, addresses.filter_map(with_files), |(address, files)| {
            let span = tracing::info_span!("host", id = address.lab_host_id);
            tend_host(address.clone(), files.clone()).instrument(span)
        });
        let files = hosts.keys().map(|(_, files)| files.clone());
        task_set::follow(&mut identities, files, |files| {
            tend_identity(store.clone(), files.clone())
        });
        sleep(FOLLOW_HOSTS_EVERY).await;
    }
}

async fn tend_identity(store: Store, files: Files) {
    if let Ok(None) = Authority::beside(&files.ca) {
        let ca = files.ca.display();
        tracing::warn!("no readable ca.key beside {ca}: renewal is left to a server that has it");
    }
    tokio::join!(
        repeat("renewing the controller's certificate", || {
            renewal::keep_renewed(&store.database, &files, &Role::Controller)
        }),
        repeat("answering requests for certificates", || answer(&store, &files)),
    );
}

async fn answer(store: &Store, files: &Files) -> anyhow::Result<()> {
    loop {
        if let Some(authority) = Authority::beside(&files.ca)? {
            let decide = |request: &_| authority.grant(request).map_err(|e| format!("{e:#}"));
            store.answer_renewal_requests(decide).await?;
        }
        sleep(files.leaf()?.look_every()).await;
    }
}

async fn tend_host(address: Address, files: Files) {
    let mut every = files.leaf().map_or(Duration::from_secs(1), |own| own.look_every());
    let mut shortest_life = files.leaf().map_or(Duration::MAX, |own| own.lifetime);
    loop {
        let (stamp, mut wait) = (files.stamp(), VISIT_AT_LEAST_EVERY);
        // What is wrong with the CA's files is logged once, by `tend_identity`, and why a host
        // cannot be reached by its own loop.
        if let Ok(Some(authority)) = Authority::beside(&files.ca) {
            let channel = AgentChannel::open(&address).await.ok();
            if let Some(host) = channel.as_ref().map(AgentChannel::host) {
                every = every.min(host.look_every());
                shortest_life = shortest_life.min(host.lifetime);
            }
            wait = (shortest_life / 10).min(every * LOOKS_OF_REST);
            match channel {
                Some(channel) if authority.is_due(&channel.host()) => {
                    match renew(&authority, &address, channel).await {
                        Ok(()) => tracing::info!("renewed the host's certificate"),
                        Err(error) => tracing::warn!("renewal will be tried again: {error:#}"),
                    }
                }
                Some(channel) => wait = channel.host().until_due().min(VISIT_AT_LEAST_EVERY),
                None => {}
            }
        }
        let again = Instant::now() + wait;
        sleep(every).await;
        while files.stamp() == stamp && Instant::now() < again {
            sleep(every).await;
        }
    }
}

/// The name comes from the host's row, and the rest from the certificate that it just proved.
async fn renew(
    authority: &Authority,
    address: &Address,
    channel: AgentChannel,
) -> anyhow::Result<()> {
    let (role, held) = (Role::Host(address.lab_host_id.parse()?), channel.host());
    let mut agent = CertificateClient::new(channel);
    let request = agent.begin(BeginRequest {}).await.map_err(explain)?.into_inner();
    let certificate = authority.renew(&held, &role, &request.signing_request)?;
    let installed = agent.install(InstallRequest { certificate }).await;
    installed.map(drop).map_err(explain).context("the host did not take its new certificate")
}
