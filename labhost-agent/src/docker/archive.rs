//! Copies tar streams into and out of a container. Docker resolves paths inside it.

use std::{io, time::Duration};

use bollard::{
    errors::Error as BollardError,
    query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions},
};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use tokio::time::timeout;

use super::{Docker, Result, found};

/// The platform reads the copy, and may be slower than Docker. Docker itself has its usual time for
/// each piece.
const COPY_OUT_DEADLINE: Duration = Duration::from_secs(10 * 60);

impl Docker {
    /// `archive` has paths from the root.
    pub async fn copy_in(
        &self,
        container: &str,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let body = bollard::body_try_stream(archive);
        self.call("put the kept work in", |docker| async move {
            docker.upload_to_container(container, Some(options), body).await
        })
        .await
    }

    /// Hands a tar of `path`, with names from its last part, to `send` until that returns false. A
    /// path that does not exist sends nothing.
    pub async fn copy_out<F: Future<Output = bool>>(
        &self,
        container: &str,
        path: &str,
        send: impl Fn(Bytes) -> F,
    ) -> Result<()> {
        let options = DownloadFromContainerOptions { path: path.into() };
        let copy =
            self.call_within(COPY_OUT_DEADLINE, "copy the kept work out", |docker| async move {
                let mut chunks = docker.download_from_container(container, Some(options));
                let silent = |_| BollardError::RequestTimeoutError;
                while let Some(chunk) =
                    timeout(self.timeout, chunks.try_next()).await.map_err(silent)??
                    && send(chunk).await
                {}
                Ok(())
            });
        found(copy.await).map(drop)
    }
}
