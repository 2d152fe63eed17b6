//! What every route is given, and what it returns.

use std::{path::PathBuf, sync::Arc};

use axum::{extract::State, response::Response};
use rootnode_api::Problem;
use rootnode_service::LiveFile;

use crate::{config::Policy, keys::Keyring, metrics::Metrics, store::Store};

pub struct App {
    /// Where the first host's certificate files are looked for.
    pub pki_dir: PathBuf,
    pub store: Store,
    pub policy: LiveFile<Policy>,
    pub keys: Arc<Keyring>,
    pub metrics: Metrics,
}

pub type Shared = State<Arc<App>>;
pub type Answer<T = Response> = Result<T, Problem>;
