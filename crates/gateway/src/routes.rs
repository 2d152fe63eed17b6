//! The environments that are in use, kept in step with PostgreSQL.
//!
//! Only an environment whose credential was shown is remembered. While PostgreSQL is away, what is
//! remembered stands, so shells stay open and pages load.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rootnode_platform::Notification;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, sleep, timeout, timeout_at},
};
use uuid::Uuid;

use crate::{
    activity::Activity,
    credentials::Credential,
    lab::{self, Lab, Limits},
    pages::{self, Answer},
    store::{Route, Store},
};

/// The longest that a rotated token lasts when its notification is lost.
const REFRESH: Duration = Duration::from_secs(2);
/// A tab that polls keeps its route, and with it a connection to the agent.
const FORGET_AFTER: Duration = Duration::from_secs(10 * 60);
/// Half of the store's connections. Anyone can cause a question, and a flood of guesses must not
/// hold up revocations or activity.
const QUESTIONS_AT_ONCE: usize = 8;
const QUEUE_DEADLINE: Duration = Duration::from_secs(5);

/// One environment as it was last read.
pub struct Followed {
    pub route: Route,
    pub lab: Arc<Lab>,
    pub activity: Arc<Activity>,
    /// When the question was put. An answer to an earlier one may arrive later, and is dropped.
    asked: Instant,
}

pub struct Routes {
    store: Store,
    limits: Arc<Limits>,
    questions: Semaphore,
    /// Each environment, with the time of its last request.
    known: Mutex<HashMap<Uuid, (Arc<Followed>, Instant)>>,
    /// Rung by an environment that has new activity to write.
    pub activity_bell: Arc<Notify>,
}

impl Routes {
    pub fn new(store: Store, limits: Limits) -> Self {
        Self {
            store,
            limits: limits.into(),
            questions: Semaphore::new(QUESTIONS_AT_ONCE),
            known: Mutex::default(),
            activity_bell: Arc::default(),
        }
    }

    pub fn all(&self) -> Vec<Arc<Followed>> {
        self.known.lock().values().map(|(followed, _)| followed.clone()).collect()
    }

    pub fn remembered(&self, id: Uuid) -> Option<Arc<Followed>> {
        let mut known = self.known.lock();
        let (followed, used) = known.get_mut(&id)?;
        *used = Instant::now();
        Some(followed.clone())
    }

    /// Asks PostgreSQL for a caller who has proved nothing yet. The background loops report an outage.
    pub async fn ask<'a, T, F>(&'a self, question: impl FnOnce(&'a Store) -> F) -> Answer<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let turn = timeout(QUEUE_DEADLINE, self.questions.acquire()).await;
        let _turn = turn.map_err(|_| &pages::UNAVAILABLE)?;
        question(&self.store).await.map_err(|error| {
            tracing::debug!("a look-up failed: {error}");
            &pages::UNAVAILABLE
        })
    }

    pub async fn look_up(
        &self,
        id: Uuid,
        credential: &Credential,
    ) -> Answer<Option<Arc<Followed>>> {
        let (asked, ids) = (Instant::now(), [id]);
        let route = self.ask(|store| store.routes(&ids)).await?.pop();
        Ok(route.filter(|route| credential.opens(route)).map(|route| self.remember(route, asked)))
    }

    fn remember(&self, route: Route, asked: Instant) -> Arc<Followed> {
        let mut known = self.known.lock();
        let new_lab = || Arc::new(Lab::new(&route, self.limits.clone()));
        let (lab, activity, used) = match known.get(&route.environment_id) {
            Some((newer, _)) if newer.asked > asked => return newer.clone(),
            Some((old, used)) if same_access(&old.route, &route) => {
                (old.lab.clone(), old.activity.clone(), *used)
            }
            Some((old, used)) => {
                old.lab.cut_off();
                (new_lab(), old.activity.clone(), *used)
            }
            None => (new_lab(), Arc::new(Activity::new(self.activity_bell.clone())), asked),
        };
        let followed = Arc::new(Followed { route, lab, activity, asked });
        known.insert(followed.route.environment_id, (followed.clone(), used));
        followed
    }

    /// Reads again what a notification names, and everything on a timer.
    pub async fn follow(&self) -> anyhow::Result<()> {
        let mut wakes = self.store.database.subscribe_to_all();
        loop {
            let ids: Vec<_> = self.known.lock().keys().copied().collect();
            self.refresh(&ids).await?;
            let next = Instant::now() + REFRESH;
            loop {
                match timeout_at(next, wakes.recv()).await {
                    Ok(Ok(Notification::Environment(id))) => {
                        if self.known.lock().contains_key(&id) {
                            self.refresh(&[id]).await?;
                        }
                    }
                    Ok(Ok(Notification::All) | Err(_)) | Err(_) => break,
                    Ok(Ok(_)) => {}
                }
                if next <= Instant::now() {
                    break;
                }
            }
        }
    }

    async fn refresh(&self, ids: &[Uuid]) -> sqlx::Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let asked = Instant::now();
        let mut missing: HashSet<_> = ids.iter().copied().collect();
        for route in self.store.routes(ids).await? {
            missing.remove(&route.environment_id);
            self.remember(route, asked);
        }
        let mut known = self.known.lock();
        for (gone, _) in missing.iter().filter_map(|id| known.remove(id)) {
            gone.lab.cut_off();
        }
        Ok(())
    }

    /// Closes idle connections, and forgets environments that nobody uses.
    pub async fn tidy(&self) {
        loop {
            sleep(lab::KEEP_IDLE).await;
            self.known.lock().retain(|_, (followed, used)| {
                followed.lab.close_idle();
                if followed.lab.is_in_use() {
                    *used = Instant::now();
                }
                used.elapsed() < FORGET_AFTER
            });
        }
    }
}

/// Whether what was opened under `old` may stay open under `new`.
fn same_access(old: &Route, new: &Route) -> bool {
    (old.status, &old.token_digest, &old.lab_id, &old.endpoint)
        == (new.status, &new.token_digest, &new.lab_id, &new.endpoint)
}
