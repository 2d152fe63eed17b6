//! Whose key a request shows. Each server holds the digests in memory, so a known key costs no query.
//!
//! A secret that the copy lacks is looked for in a newer one, so a new key works on every server at
//! once. A copy that cannot be kept fresh is not believed, so a revoked key never lingers.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::digest::Digest;
use rootnode_api::Role;
use rootnode_platform::{
    Notification,
    secret::{self, RANDOM_LEN, digest},
};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep_until},
};

use crate::{
    error::Result,
    store::{KeySecret, Store},
};

/// What the audit trail calls the key that the server was started with.
pub const SHARED: &str = "shared";
/// Lets a secret scanner recognise a leaked key.
const PREFIX: &str = "rnk_";
/// Guarantees progress when a notification is lost.
const REFRESH_EVERY: Duration = Duration::from_secs(2);
/// The longest that a revoked key works on a server that hears no notification.
const BELIEVED_FOR: Duration = Duration::from_secs(5);
/// However many wrong keys arrive, they cause one query in this time.
const QUERY_GAP: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Holder {
    pub name: String,
    pub role: Role,
}

struct Snapshot {
    /// From before the query was sent, so it holds all that had committed by then.
    taken: Instant,
    secrets: Vec<KeySecret>,
}

pub struct Keyring {
    shared: Digest,
    store: Store,
    snapshot: watch::Sender<Option<Snapshot>>,
    /// When the last finished query was sent. Held while one is under way.
    asked: Mutex<Option<Instant>>,
}

pub fn new_secret() -> (SecretString, Digest) {
    let secret = PREFIX.to_owned() + &secret::random();
    let digest = digest(secret.as_bytes());
    (secret.into(), digest)
}

impl Snapshot {
    fn holder(&self, shown: &Digest) -> Option<Holder> {
        let age = self.taken.elapsed().as_secs_f64();
        let same = |secret: &&KeySecret| secret.digest.ct_eq(shown.as_ref()).into();
        // Looks at them all, so that the time does not tell which one matched.
        let secret = self.secrets.iter().filter(same).fold(None, |_, secret| Some(secret))?;
        let works = secret.seconds_left.is_none_or(|left| age < left);
        works.then(|| Holder { name: secret.name.clone(), role: secret.role })
    }
}

impl Keyring {
    /// Follows the database from now on.
    pub fn follow(shared: &SecretString, store: Store) -> Arc<Self> {
        let mut wakes = store.database.subscribe(Notification::Keys);
        let shared = digest(shared.expose_secret().as_bytes());
        let (snapshot, asked) = Default::default();
        let keyring = Arc::new(Self { shared, store, snapshot, asked });
        let follower = keyring.clone();
        tokio::spawn(async move {
            loop {
                // A request that needs the copy tries again, and reports the error.
                let _ = follower.refresh().await;
                wakes.next(REFRESH_EVERY).await;
            }
        });
        keyring
    }

    pub async fn holder(&self, secret: &[u8]) -> Result<Option<Holder>> {
        let shown = digest(secret);
        if shown.as_ref().ct_eq(self.shared.as_ref()).into() {
            return Ok(Some(Holder { name: SHARED.into(), role: Role::Admin }));
        }
        if secret.strip_prefix(PREFIX.as_bytes()).is_none_or(|rest| rest.len() != RANDOM_LEN) {
            return Ok(None);
        }
        let look = |max_age| {
            let snapshot = self.snapshot.borrow();
            snapshot.as_ref().filter(|copy| copy.taken.elapsed() < max_age)?.holder(&shown)
        };
        if let Some(holder) = look(BELIEVED_FOR) {
            return Ok(Some(holder));
        }
        self.refresh().await?;
        Ok(look(Duration::MAX))
    }

    /// Ends once the copy holds all that had committed before the call. Callers share a query, and
    /// its failure.
    pub async fn refresh(&self) -> Result<()> {
        let called = Instant::now();
        let mut asked = self.asked.lock().await;
        if self.snapshot.borrow().as_ref().is_some_and(|copy| copy.taken > called) {
            return Ok(());
        }
        if let Some(asked) = *asked {
            if asked > called {
                return Err(
                    sqlx::Error::Io(std::io::Error::other("the keys could not be read")).into()
                );
            }
            sleep_until(asked + QUERY_GAP).await;
        }
        let taken = Instant::now();
        // Its time is noted once it ends, so that a caller who hangs up fails no other.
        let secrets = self.store.key_secrets().await;
        *asked = Some(taken);
        self.snapshot.send_replace(Some(Snapshot { taken, secrets: secrets? }));
        Ok(())
    }
}
