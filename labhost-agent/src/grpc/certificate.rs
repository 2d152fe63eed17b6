//! The calls that renew this host's certificate. The listener finds the new files by itself.

use std::sync::{Arc, Mutex, PoisonError};

use rootnode_certs::Renewal;
use rootnode_proto::labhost::{
    BeginRequest, BeginResponse, InstallRequest, InstallResponse, certificate_server::Certificate,
};
use tonic::{Request, Response, Status};

use crate::settings::Settings;

pub struct Service {
    settings: Arc<Settings>,
    /// One for all callers, so that two servers at once do not undo each other.
    pending: Arc<Mutex<Option<Renewal>>>,
}

impl Service {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, pending: Arc::default() }
    }

    /// Off the runtime, where a cancelled call does not stop it halfway.
    async fn with_pending<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Option<Renewal>) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<Response<T>, Status> {
        let pending = self.pending.clone();
        let done = tokio::task::spawn_blocking(move || {
            work(&mut pending.lock().unwrap_or_else(PoisonError::into_inner))
        });
        let done = done.await.map_err(anyhow::Error::from).flatten();
        done.map(Response::new).map_err(|error| Status::failed_precondition(format!("{error:#}")))
    }
}

#[tonic::async_trait]
impl Certificate for Service {
    async fn begin(&self, _: Request<BeginRequest>) -> Result<Response<BeginResponse>, Status> {
        self.with_pending(|pending| {
            let renewal = pending.take().map_or_else(Renewal::begin, Ok)?;
            Ok(BeginResponse { signing_request: pending.insert(renewal).request().into() })
        })
        .await
    }

    async fn install(
        &self,
        request: Request<InstallRequest>,
    ) -> Result<Response<InstallResponse>, Status> {
        let (files, role) = (self.settings.tls_files(), self.settings.role());
        self.with_pending(move |pending| {
            let Some(renewal) = pending else { anyhow::bail!("no renewal has begun") };
            renewal.install(&files, &role, &request.get_ref().certificate)?;
            *pending = None;
            tracing::info!("renewed this host's certificate");
            Ok(InstallResponse {})
        })
        .await
    }
}
