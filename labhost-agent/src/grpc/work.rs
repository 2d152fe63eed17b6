//! The calls that carry kept work.

use std::{io, sync::Arc};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use rootnode_proto::{
    LabId,
    labhost::{Phase, SaveResponse, StageRequest},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::{
    docker::{self, Docker},
    labs::{Labs, Record},
    work::Staging,
};

pub async fn stage(staging: &Staging, mut messages: Streaming<StageRequest>) -> Result<(), Status> {
    let first = messages.message().await?.unwrap_or_default();
    let id = first.lab_id.parse()?;
    // A cancelled call can look like one that ended, so the length is what says that it is whole.
    let mut missing = Some(first.total_bytes);
    let chunks =
        stream::iter([Ok(first)]).chain(messages).map_ok(Some).chain(stream::iter([Ok(None)]));
    let chunks = chunks.map(move |message| match message.map_err(io::Error::other)? {
        Some(StageRequest { data, .. }) => {
            missing = missing.and_then(|missing| missing.checked_sub(data.len() as u64));
            Ok(data)
        }
        None if missing == Some(0) => Ok(Vec::new()),
        None => Err(io::Error::other("the archive is not as long as was announced")),
    });
    let staged = staging.put(&id, chunks).await;
    staged.map_err(|error| Status::resource_exhausted(format!("staging kept work: {error}")))
}

pub async fn save(
    labs: Arc<Labs>,
    docker: Arc<Docker>,
    record: Record,
    generation: u64,
) -> Result<ReceiverStream<Result<SaveResponse, Status>>, Status> {
    let (id, paths) =
        (record.lab_id, record.spec.map(|spec| spec.keep.clone()).unwrap_or_default());
    let at_rest = move |id: &LabId| match labs.report(id) {
        Some(lab) if lab.generation == generation && lab.phase() == Phase::Stopped => Ok(()),
        _ => Err(Status::unavailable("the lab is not stopped in this generation")),
    };
    at_rest(&id)?;
    let container = docker.container(&id).await.map_err(status)?;
    let container = container.ok_or_else(|| Status::data_loss("the lab has no container"))?.id;

    let remap = docker.engine().await.map_err(status)?.remap.clone();

    let (sender, receiver) = mpsc::channel(4);
    tokio::spawn(async move {
        let copy = async {
            for (path_index, path) in (0..).zip(&paths) {
                let (packed, chunks) = mpsc::channel(1);
                let pack = async {
                    let packed = packed;
                    let send = |data| packed.send(Ok(data)).map(|sent| sent.is_ok());
                    docker.copy_out(&container, path, send).await.map_err(status)
                };
                let chunks = ReceiverStream::new(chunks);
                let mut chunks = match remap.clone() {
                    Some(remap) => remap.export(chunks).boxed(),
                    None => chunks.boxed(),
                };
                let sender = &sender;
                let forward = async move {
                    while let Some(data) = chunks.try_next().await? {
                        let sent = sender.send(Ok(SaveResponse { path_index, data: data.into() }));
                        sent.await.map_err(|_| io::ErrorKind::BrokenPipe)?;
                    }
                    io::Result::Ok(())
                };
                let (packed, forwarded) = tokio::join!(pack, forward);
                packed?;
                forwarded.map_err(|error| Status::failed_precondition(error.to_string()))?;
            }
            // To Docker, a container that has gone looks like a path that does not exist.
            let still_there = docker.container(&id).await.map_err(status)?;
            still_there.ok_or_else(|| Status::unavailable("the container went away"))?;
            at_rest(&id)
        };
        if let Err(status) = copy.await {
            let _ = sender.send(Err(status)).await;
        }
    });
    Ok(ReceiverStream::new(receiver))
}

fn status(error: docker::Error) -> Status {
    match error {
        docker::Error::Refused { .. } => Status::failed_precondition(error.to_string()),
        docker::Error::Unanswered { .. } => Status::unavailable(error.to_string()),
    }
}
