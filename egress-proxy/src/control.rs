//! The `EgressControl` service, on a Unix socket that only this user and root can open.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use rootnode_proto::egress::{
    RefusalBatch, SetLabsRequest, SetLabsResponse, WatchRefusalsRequest,
    egress_control_server::{EgressControl, EgressControlServer},
};
use tokio::{net::UnixListener, sync::Mutex, time::MissedTickBehavior};
use tokio_stream::wrappers::{IntervalStream, UnixListenerStream};
use tonic::{Request, Response, Status, transport::Server};

use crate::{labs::Roster, proxy::Proxy, resolver::Gateways};

/// Soon enough for someone who is watching, and long enough to fold a retry loop into one row.
const FLUSH_EVERY: Duration = Duration::from_millis(250);
/// A row is at most about 320 bytes, which keeps a batch far below gRPC's 4 MiB.
const MAX_BATCH_ROWS: usize = 2000;
/// Room for 1,000 labs that each have the largest template.
const MAX_REQUEST_BYTES: usize = 64 * 1024 * 1024;

pub fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    let replace = || {
        // Made under another name, so that it appears already listening and already private.
        let draft = path.with_added_extension("new");
        for path in [path, &draft] {
            let free = path.symlink_metadata().map_or(true, |file| file.file_type().is_socket());
            ensure!(free, "{} exists and is not a socket", path.display());
        }
        let _ = fs::remove_file(&draft);
        let listener = UnixListener::bind(&draft)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
        fs::rename(&draft, path)?;
        Ok(listener)
    };
    replace().with_context(|| format!("creating the control socket {}", path.display()))
}

pub async fn serve(
    socket: UnixListener,
    proxy: Arc<Proxy>,
    gateways: Gateways,
) -> anyhow::Result<()> {
    let control = Control { proxy, gateways: Arc::new(Mutex::new(gateways)) };
    let service = EgressControlServer::new(control).max_decoding_message_size(MAX_REQUEST_BYTES);
    let serving = Server::builder().serve_with_incoming(service, UnixListenerStream::new(socket));
    serving.await.context("serving the control socket")
}

struct Control {
    proxy: Arc<Proxy>,
    /// Held for the whole of a change, so that changes apply one after another.
    gateways: Arc<Mutex<Gateways>>,
}

#[tonic::async_trait]
impl EgressControl for Control {
    async fn set_labs(
        &self,
        request: Request<SetLabsRequest>,
    ) -> Result<Response<SetLabsResponse>, Status> {
        let roster = Roster::try_from(request.into_inner())
            .map_err(|error| Status::invalid_argument(format!("{error:#}")))?;
        let mut gateways = self.gateways.clone().lock_owned().await;
        let proxy = self.proxy.clone();
        // A task of its own outlives a cancelled call, so the retry still waits for the closing.
        let change = tokio::spawn(async move {
            let wanted = roster.gateways();
            for lab in proxy.labs.replace(roster) {
                lab.closed().await;
            }
            gateways.serve_only(&wanted, &proxy).await
        });
        match change.await.context("changing the labs").flatten() {
            Ok(()) => Ok(Response::new(SetLabsResponse {})),
            Err(error) => Err(Status::internal(format!("{error:#}"))),
        }
    }

    type WatchRefusalsStream = BoxStream<'static, Result<RefusalBatch, Status>>;

    async fn watch_refusals(
        &self,
        _: Request<WatchRefusalsRequest>,
    ) -> Result<Response<Self::WatchRefusalsStream>, Status> {
        let proxy = self.proxy.clone();
        let mut ticks = tokio::time::interval(FLUSH_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Counts are taken only as the watcher reads, so a slow one makes no queue grow.
        let batches = IntervalStream::new(ticks).flat_map(move |_| {
            let rows = stream::iter(proxy.refusals.collect());
            rows.chunks(MAX_BATCH_ROWS).map(|refusals| Ok(RefusalBatch { refusals }))
        });
        Ok(Response::new(batches.boxed()))
    }
}
