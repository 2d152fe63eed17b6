//! Works through what has been asked of cohorts. Servers share the work.

use std::time::Duration;

use rootnode_platform::Notification;
use rootnode_service::LiveFile;

use crate::{config::Policy, service, store::Store};

/// Picks up a student who was put off, or whose notification was lost.
const TICK: Duration = Duration::from_secs(1);

pub async fn run(store: Store, policy: LiveFile<Policy>) -> anyhow::Result<()> {
    let mut wakes = store.database.subscribe(Notification::Cohorts);
    loop {
        while service::act_on_a_member(&store, &policy.get()).await? {}
        wakes.next(TICK).await;
    }
}
