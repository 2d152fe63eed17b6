//! Renews the certificate that this process dials agents with.

use std::time::Duration;

use anyhow::{Context, anyhow};
use rootnode_certs::{Authority, Renewal, Role, tls::Files};
use tokio::time::{sleep, timeout};

use crate::{hosts::report, store::Store};

/// Many turns of a server's loop.
const ANSWER_DEADLINE: Duration = Duration::from_secs(20);
/// While the CA is being rotated, a refusal is the usual answer for a time.
const LOOKS_AFTER_REFUSAL: u32 = 5;

/// Renews the certificate if it is time. Only a server signs for itself, and it may even when
/// its certificate has expired, as it holds the CA's key.
async fn tend(store: &Store, files: &Files, role: &Role) -> anyhow::Result<()> {
    let leaf = files.leaf()?;
    let authority = if *role == Role::Controller { Authority::beside(&files.ca)? } else { None };
    let due = match &authority {
        Some(authority) => authority.is_due(&leaf),
        None => leaf.until_due().is_zero() || files.is_of_older_ca(),
    };
    if due {
        let renewal = Renewal::begin()?;
        let certificate = match authority {
            Some(authority) => authority.renew(&leaf, role, renewal.request())?,
            None => ask(store, files, &renewal, leaf.look_every()).await?,
        };
        let (own, role) = (files.clone(), role.clone());
        tokio::task::spawn_blocking(move || renewal.install(&own, &role, &certificate)).await??;
        tracing::info!("renewed {}", files.certificate.display());
    }
    Ok(())
}

/// Runs until a renewal fails.
pub async fn keep_renewed(store: &Store, files: &Files, role: &Role) -> anyhow::Result<()> {
    loop {
        tend(store, files, role).await?;
        sleep(files.leaf()?.look_every()).await;
    }
}

async fn ask(
    store: &Store,
    files: &Files,
    renewal: &Renewal,
    every: Duration,
) -> anyhow::Result<String> {
    let petition = renewal.petition(files)?;
    let verdict = async {
        loop {
            match store.petition(&petition).await? {
                Some(verdict) => return anyhow::Ok(verdict),
                None => sleep(every).await,
            }
        }
    };
    let verdict = timeout(ANSWER_DEADLINE, verdict).await.ok();
    match verdict.context("no server that can read ca.key has answered")?? {
        Ok(certificate) => Ok(certificate),
        Err(why) => {
            sleep(every * LOOKS_AFTER_REFUSAL).await;
            Err(anyhow!("the CA refuses: {}", report::line(&why).unwrap_or_default()))
        }
    }
}
