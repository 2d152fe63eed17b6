//! The watch stream. A message is built when the reader is ready for it, so a slow reader gets the
//! latest state of each lab and no backlog.

use std::{sync::Arc, time::Duration};

use futures::Stream;
use rootnode_proto::labhost::WatchResponse;

use crate::host::Host;

const HEARTBEAT: Duration = Duration::from_secs(2);

pub fn stream(host: Arc<Host>) -> impl Stream<Item = WatchResponse> {
    let readers = (host.outbox.notices.reader(), host.outbox.refusals.reader());
    futures::stream::unfold((None, readers), move |(version, (mut notices, mut refusals))| {
        let host = host.clone();
        async move {
            if let Some(version) = version {
                tokio::select! {
                    () = host.labs.changed_since(version) => {}
                    () = notices.ready() => {}
                    () = refusals.ready() => {}
                    () = tokio::time::sleep(HEARTBEAT) => {}
                }
            }
            let (labs, version) = host.labs.reports_since(version);
            let message = WatchResponse {
                host: Some(host.info()),
                labs,
                notices: notices.take(),
                refusals: refusals.take(),
            };
            Some((message, (Some(version), (notices, refusals))))
        }
    })
}
