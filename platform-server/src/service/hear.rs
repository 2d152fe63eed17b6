//! Records what a host says of itself. An outage that has just ended is credited to its students
//! before the reaper can see that it has.

use rootnode_proto::labhost::HostInfo;

use crate::{
    error::Result,
    store::{Store, with_deadline},
};

pub async fn hear(store: &Store, host: &str, info: &HostInfo) -> Result<()> {
    if store.write_info_unless_outage(host, info).await? {
        return Ok(());
    }
    with_deadline(async {
        let (mut tx, watch) = store.lock_watch(host).await?;
        let hearing = watch.hear(info.docker_answers);
        if let Some(since) = hearing.outage_since {
            let mut environments = tx.lock_clocks_on_host(host).await?;
            for env in &mut environments {
                env.clock.credit_outage(env.status, since, watch.now);
            }
            tx.write_clocks(&environments).await?;
        }
        tx.write_info(host, info, hearing.watched_at).await?;
        tx.commit().await
    })
    .await
}
