//! The API request that the running task works for. Events and wanted states are stamped with it.
//!
//! It belongs to the task, as a log's span does, so no operation can forget to pass it on. A task
//! that a handler spawns has to be given it.

use tracing::Instrument;

#[derive(Clone)]
pub struct Origin {
    pub key_name: Option<String>,
    pub request_id: Option<String>,
}

tokio::task_local! {
    static CURRENT: Origin;
}

impl Origin {
    /// Runs `work`, whose writes and log lines then name this request.
    pub async fn causes<T>(self, work: impl Future<Output = T>) -> T {
        let (request_id, key) = (self.request_id.as_deref(), self.key_name.as_deref());
        let span = tracing::info_span!("request", request_id, key);
        CURRENT.scope(self, work).instrument(span).await
    }

    /// `None` in a background loop.
    pub(super) fn key_name() -> Option<String> {
        CURRENT.try_with(|origin| origin.key_name.clone()).ok().flatten()
    }

    pub(super) fn request_id() -> Option<String> {
        CURRENT.try_with(|origin| origin.request_id.clone()).ok().flatten()
    }
}
