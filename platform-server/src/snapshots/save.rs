//! Copies a stopped lab's kept paths from its host.

use std::time::Duration;

use rootnode_platform::{dial::explain, text::clean};
use rootnode_proto::labhost::SaveRequest;
use rootnode_service::LiveFile;
use tokio::{sync::Semaphore, time::timeout};
use tonic::{Code, Status};

use super::archive;
use crate::{
    config::Policy,
    hosts::Agent,
    service::{self, Saved},
    store::{Store, WaitingLab},
};

/// Archives are held whole, so this bounds the server's memory. It is more than one host may take,
/// so a slow one does not hold up the rest.
static SAVES: Semaphore = Semaphore::const_new(12);
/// The largest archive at 3 Mbit/s.
const SAVE_DEADLINE: Duration = Duration::from_secs(5 * 60);
/// A tar is made of 512-byte blocks, so a stream of smaller pieces than this is going nowhere.
const MIN_MEAN_CHUNK_BYTES: usize = 256;

/// An error is no verdict on the work, so the save is to be tried again.
pub async fn save(
    store: &Store,
    agent: Agent,
    lab: &WaitingLab,
    policy: &LiveFile<Policy>,
) -> anyhow::Result<()> {
    let _turn = SAVES.acquire().await?;
    let max_mb = policy.get().keep_max_mb(&lab.template);
    let saved = match timeout(SAVE_DEADLINE, fetch(agent, lab, max_mb)).await {
        Err(_) => Saved::Failed("the copy took more than 5 minutes".into()),
        Ok(Ok(saved)) => saved,
        Ok(Err(status)) => match status.code() {
            Code::DataLoss => Saved::Nothing,
            Code::FailedPrecondition => Saved::Failed(explain(status).to_string()),
            _ => return Err(explain(status)),
        },
    };
    Ok(service::saved(store, lab, saved, &policy.get()).await?)
}

async fn fetch(mut agent: Agent, lab: &WaitingLab, max_mb: u32) -> Result<Saved, Status> {
    let request =
        SaveRequest { lab_id: lab.lab_id.to_string(), generation: lab.generation.unsigned_abs() };
    let mut chunks = agent.save(request).await?.into_inner();
    let (mut parts, mut total) = (vec![Vec::new(); lab.keep.len()], 0);
    let mut pieces = 0..((max_mb as usize) << 20) / MIN_MEAN_CHUNK_BYTES;
    while let Some(chunk) = chunks.message().await? {
        pieces.next().ok_or_else(|| Status::failed_precondition("the copy never ends"))?;
        total += chunk.data.len();
        if total > (max_mb as usize) << 20 {
            return Ok(Saved::Failed(format!(
                "the kept paths hold more than keep_max_mb, {max_mb} MB"
            )));
        }
        let part = parts.get_mut(chunk.path_index as usize);
        part.ok_or_else(|| Status::failed_precondition("no such kept path"))?.extend(chunk.data);
    }
    let keep = lab.keep.clone();
    let packed = tokio::task::spawn_blocking(move || archive::repack(&keep, &parts)).await;
    Ok(match packed.map_err(anyhow::Error::from).flatten() {
        Ok(archive) => Saved::Archive(archive),
        Err(error) => Saved::Failed(clean(&format!("{error:#}"), 500)),
    })
}
