//! Sends a host the work that a lab starts from.

use std::sync::Arc;

use rootnode_platform::dial::explain;
use rootnode_proto::labhost::StageRequest;
use tonic::Code;

use crate::{hosts::Agent, store::Store};

const CHUNK_BYTES: usize = 256 * 1024;

/// Returns why the host could not store it.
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
        Err(status) => Err(explain(status)),
    }
}
