//! Ends an environment that is past its time.

use uuid::Uuid;

use super::apply::{apply, commit};
use crate::{
    config::Policy,
    domain::Input,
    store::{REAPER, Result, Store, with_deadline},
};

/// Looks again under the row's lock, so that activity which came first wins.
pub async fn reap(store: &Store, id: Uuid, policy: &Policy) -> Result<()> {
    with_deadline(async {
        let mut env = store.lock(id).await?;
        let Some(why) = env.expiry().await? else { return Ok(()) };
        apply(&mut env, Input::Expired(why), REAPER, policy).await?;
        commit(env, policy).await
    })
    .await
}
