//! Pulls images ahead of need.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use rootnode_proto::labhost::ImageState;

use crate::docker::{self, Docker};

/// Registries count failed pulls against their rate limits too.
const RETRY_AFTER: Duration = Duration::from_secs(5 * 60);

enum Pull {
    Going,
    Failed(Instant, String),
}

#[derive(Clone)]
pub struct Pulls {
    docker: Arc<Docker>,
    by_image: Arc<Mutex<HashMap<String, Pull>>>,
}

impl Pulls {
    pub fn new(docker: Arc<Docker>) -> Self {
        Self { docker, by_image: Arc::default() }
    }

    fn with<T>(&self, work: impl FnOnce(&mut HashMap<String, Pull>) -> T) -> T {
        work(&mut self.by_image.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Says whether the host has the image, and starts a pull if it does not.
    pub async fn prepare(&self, image: String) -> docker::Result<ImageState> {
        let mut state = match self.docker.has_image(&image).await {
            // A reference that Docker cannot read must not hold up the other templates' images.
            Err(refused @ docker::Error::Refused { .. }) => {
                return Ok(ImageState { present: false, problem: refused.to_string() });
            }
            present => ImageState { present: present?, problem: String::new() },
        };
        self.with(|pulls| {
            pulls.retain(
                |_, pull| !matches!(pull, Pull::Failed(at, _) if at.elapsed() > RETRY_AFTER),
            );
            match pulls.get(&image) {
                _ if state.present => {}
                Some(Pull::Going) => {}
                Some(Pull::Failed(_, why)) => state.problem.clone_from(why),
                None => {
                    pulls.insert(image.clone(), Pull::Going);
                    tokio::spawn(self.clone().pull(image));
                }
            }
        });
        Ok(state)
    }

    async fn pull(self, image: String) {
        let outcome = self.docker.pull(&image).await;
        self.with(|pulls| match outcome {
            Ok(()) => pulls.remove(&image),
            Err(error) => pulls.insert(image, Pull::Failed(Instant::now(), error.to_string())),
        });
    }
}
