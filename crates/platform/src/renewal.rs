//! Renews the certificate that this process dials agents with.

use std::time::Duration;

use anyhow::{Context, anyhow};
use rootnode_certs::{Authority, Renewal, RenewalRequest, Role, tls::Files};
use tokio::time::{sleep, timeout};

use crate::{Database, text, with_deadline};

/// Many turns of a server's loop.
const ANSWER_DEADLINE: Duration = Duration::from_secs(20);
/// While the CA is being rotated, a refusal is the usual answer for a time.
const LOOKS_AFTER_REFUSAL: u32 = 5;

/// Renews the certificate if it is time. Only a server signs for itself, and it may even when
/// its certificate has expired, as it holds the CA's key.
async fn tend(database: &Database, files: &Files, role: &Role) -> anyhow::Result<()> {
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
            None => ask(database, files, &renewal, leaf.look_every()).await?,
        };
        let (own, role) = (files.clone(), role.clone());
        tokio::task::spawn_blocking(move || renewal.install(&own, &role, &certificate)).await??;
        tracing::info!("renewed {}", files.certificate.display());
    }
    Ok(())
}

/// Runs until a renewal fails.
pub async fn keep_renewed(database: &Database, files: &Files, role: &Role) -> anyhow::Result<()> {
    loop {
        tend(database, files, role).await?;
        sleep(files.leaf()?.look_every()).await;
    }
}

async fn ask(
    database: &Database,
    files: &Files,
    renewal: &Renewal,
    every: Duration,
) -> anyhow::Result<String> {
    let request = renewal.signed(files)?;
    let verdict = async {
        loop {
            match file(database, &request).await? {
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
            Err(anyhow!("the CA refuses: {}", text::line(&why).unwrap_or_default()))
        }
    }
}

/// Files a request if it is new. Once a server has answered, returns the certificate or why there
/// is none.
async fn file(
    database: &Database,
    RenewalRequest { certificate, request, proof }: &RenewalRequest,
) -> sqlx::Result<Option<Result<String, String>>> {
    let query =
        sqlx::query!("SELECT * FROM gateway_renew($1, $2, $3)", certificate, request, proof);
    let row = with_deadline(query.fetch_optional(&database.pool)).await?;
    Ok(row.map(|row| row.granted.ok_or(row.refusal.unwrap_or_default())))
}
