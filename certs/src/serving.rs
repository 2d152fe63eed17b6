//! An agent's TLS settings, which follow its files. Files that do not work leave the last good ones.

use std::sync::{Arc, Mutex, PoisonError};

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, UnixTime},
    server::danger::ClientCertVerifier,
};

use crate::{
    Role,
    tls::{Files, Stamp},
};

#[derive(Clone)]
struct Loaded {
    config: Arc<ServerConfig>,
    callers: Arc<dyn ClientCertVerifier>,
}

pub struct Serving {
    files: Files,
    role: Role,
    state: Mutex<(Stamp, Loaded)>,
}

impl Serving {
    pub fn open(files: Files, role: Role) -> anyhow::Result<Self> {
        let state = Mutex::new((files.stamp(), load(&files, &role)?));
        Ok(Self { files, role, state })
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.current().config
    }

    /// Refuses a caller whose handshake would fail if it were made now.
    pub fn still_accepts(&self, chain: &[CertificateDer<'_>]) -> Result<(), rustls::Error> {
        let (own, rest) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        self.current().callers.verify_client_cert(own, rest, UnixTime::now()).map(drop)
    }

    fn current(&self) -> Loaded {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = self.files.stamp();
        if state.0 != stamp {
            state.0 = stamp;
            match load(&self.files, &self.role) {
                Ok(loaded) => state.1 = loaded,
                Err(error) => tracing::warn!("keeping the last good certificate: {error:#}"),
            }
        }
        state.1.clone()
    }
}

fn load(files: &Files, role: &Role) -> anyhow::Result<Loaded> {
    Ok(Loaded { config: files.server(role)?.into(), callers: files.callers()? })
}
