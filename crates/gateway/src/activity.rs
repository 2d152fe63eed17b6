//! Which traffic shows a student at work.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::sync::Notify;

use crate::{path_pattern, store::Route};

/// Whether a request for `path`, and all that is then sent on it, is the student's doing.
pub fn counts(route: &Route, path: &str, websocket: bool) -> bool {
    // A terminal may well have its socket on `/`, and its health page too.
    let health = !websocket && route.health_path.split('?').next() == Some(path);
    !health && !route.ignore_activity.iter().any(|pattern| path_pattern::matches(pattern, path))
}

/// Whether one environment has activity that is not written yet.
pub struct Activity {
    unwritten: AtomicBool,
    bell: Arc<Notify>,
}

impl Activity {
    pub fn new(bell: Arc<Notify>) -> Self {
        Self { unwritten: AtomicBool::new(false), bell }
    }

    pub fn is_unwritten(&self) -> bool {
        self.unwritten.load(Relaxed)
    }

    pub fn clear(&self) {
        self.unwritten.store(false, Relaxed);
    }

    pub fn note(&self) {
        if !self.unwritten.swap(true, Relaxed) {
            self.bell.notify_one();
        }
    }
}
