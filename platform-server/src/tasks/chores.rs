//! What one host's labs wait on the platform for: room, and the carrying of kept work.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use rootnode_proto::{
    LabId,
    labhost::{SaveRequest, StageRequest},
};
use rootnode_service::LiveFile;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tonic::{Code, Status};

use super::rate_limits::RateLimits;
use crate::{
    archive,
    config::Policy,
    hosts::agent::{self, Agent},
    service::{self, Saved},
    store::{Chore, Notification, Store},
};

const RETRY: Duration = Duration::from_millis(500);
const SAVES_PER_HOST: usize = 3;
/// Archives are held whole, so this bounds the server's memory. It is more than one host may take,
/// so a slow one does not hold up the rest.
static SAVES: Semaphore = Semaphore::const_new(12);
/// The largest archive at 3 Mbit/s.
const SAVE_DEADLINE: Duration = Duration::from_secs(5 * 60);
const CHUNK_BYTES: usize = 256 * 1024;
/// A tar is made of 512-byte blocks, so a stream of smaller pieces than this is going nowhere.
const MIN_MEAN_CHUNK_BYTES: usize = 256;

pub async fn run(
    store: &Store,
    host: &str,
    agent: &Agent,
    policy: &LiveFile<Policy>,
    limits: &Arc<RateLimits>,
) -> anyhow::Result<Infallible> {
    let mut wakes = store.subscribe(Notification::Host(host.into()));
    let (mut saves, mut in_hand) = (FuturesUnordered::new(), HashSet::new());
    loop {
        let chores = store.chores(host).await?;
        if chores.iter().any(|chore| !chore.saving) {
            service::admit(store, host).await?;
        }
        for chore in chores.into_iter().filter(|chore| chore.saving) {
            if saves.len() < SAVES_PER_HOST && in_hand.insert(chore.lab_id.clone()) {
                let task =
                    save(store.clone(), agent.clone(), chore, policy.clone(), limits.clone());
                saves.push(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(task)));
            }
        }
        tokio::select! {
            () = wakes.next(Duration::MAX) => {}
            Some(done) = saves.next() => { in_hand.remove(&done?); }
        }
    }
}

/// Returns the lab's id. What does not end in a verdict is tried again.
async fn save(
    store: Store,
    agent: Agent,
    chore: Chore,
    policy: LiveFile<Policy>,
    limits: Arc<RateLimits>,
) -> LabId {
    let attempt = async {
        let _turn = SAVES.acquire().await?;
        let max_mb = policy.get().keep_max_mb(&chore.template);
        let saved = match timeout(SAVE_DEADLINE, fetch(agent, &chore, max_mb)).await {
            Err(_) => Saved::Failed("the copy took more than 5 minutes".into()),
            Ok(Ok(saved)) => saved,
            Ok(Err(status)) => match status.code() {
                Code::DataLoss => Saved::Nothing,
                Code::FailedPrecondition => Saved::Failed(agent::explain(status).to_string()),
                _ => return Err(agent::explain(status)),
            },
        };
        Ok(service::saved(&store, &chore, saved, &policy.get()).await?)
    };
    if let Err(error) = attempt.await {
        tracing::warn!(lab = %chore.lab_id, "the save will be tried again: {error:#}");
        sleep(RETRY).await;
        limits.failures.take(1).await;
    }
    chore.lab_id
}

async fn fetch(mut agent: Agent, chore: &Chore, max_mb: u32) -> Result<Saved, Status> {
    let request = SaveRequest {
        lab_id: chore.lab_id.to_string(),
        generation: chore.generation.unsigned_abs(),
    };
    let mut chunks = agent.save(request).await?.into_inner();
    let (mut parts, mut total) = (vec![Vec::new(); chore.keep.len()], 0);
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
    let keep = chore.keep.clone();
    let packed = tokio::task::spawn_blocking(move || archive::repack(&keep, &parts)).await;
    Ok(match packed.map_err(anyhow::Error::from).flatten() {
        Ok(archive) => Saved::Archive(archive),
        Err(error) => Saved::Failed(crate::hosts::report::clean(&format!("{error:#}"), 500)),
    })
}

/// Hands a host the archive that a lab starts from. Returns why the host could not store it.
pub async fn stage(
    store: &Store,
    agent: &mut Agent,
    lab_id: &str,
) -> anyhow::Result<Option<String>> {
    let archive = Arc::new(store.work_for(lab_id).await?);
    let first =
        StageRequest { lab_id: lab_id.into(), total_bytes: archive.len() as u64, data: Vec::new() };
    // A host that answers without reading keeps the request's stream alive, but not the archive.
    let lent = Arc::downgrade(&archive);
    let rest = (0..archive.len()).step_by(CHUNK_BYTES).map_while(move |start| {
        let archive = lent.upgrade()?;
        let data = archive[start..archive.len().min(start + CHUNK_BYTES)].to_vec();
        Some(StageRequest { data, ..Default::default() })
    });
    match agent.stage(futures::stream::iter(std::iter::once(first).chain(rest))).await {
        Ok(_) => Ok(None),
        Err(status) if status.code() == Code::ResourceExhausted => {
            Ok(Some(status.message().into()))
        }
        // The host is heard, or its loop would have ended. Trying for ever would hold up its other labs.
        Err(status) if status.code() == Code::Cancelled => {
            Ok(Some("the student's kept work did not reach the host within 15 s".into()))
        }
        Err(status) => Err(agent::explain(status)),
    }
}
