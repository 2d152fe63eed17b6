//! The watch stream. A message is built when the reader is ready for it, so a slow reader gets the
//! latest state of each lab and no backlog.

use std::{sync::Arc, time::Duration};

use futures::Stream;
use rootnode_proto::labhost::WatchResponse;

use crate::{labs::Labs, outbox::Outbox, status::HostStatus};

const HEARTBEAT: Duration = Duration::from_secs(2);

pub fn stream(
    status: Arc<HostStatus>,
    labs: Arc<Labs>,
    outbox: &Outbox,
) -> impl Stream<Item = WatchResponse> + use<> {
    let readers = (outbox.notices.reader(), outbox.refusals.reader());
    futures::stream::unfold((None, readers), move |(version, (mut notices, mut refusals))| {
        let (status, labs) = (status.clone(), labs.clone());
        async move {
            if let Some(version) = version {
                tokio::select! {
                    () = labs.changed_since(version) => {}
                    () = notices.ready() => {}
                    () = refusals.ready() => {}
                    () = tokio::time::sleep(HEARTBEAT) => {}
                }
            }
            let (labs, version) = labs.reports_since(version);
            let message = WatchResponse {
                host: Some(status.info()),
                labs,
                notices: notices.take(),
                refusals: refusals.take(),
            };
            Some((message, (Some(version), (notices, refusals))))
        }
    })
}
