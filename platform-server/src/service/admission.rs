//! Lets in, in order, the waiting labs whose room another lab has left.

use crate::{
    placement,
    store::{Notification, Result, Store, with_deadline},
};

pub async fn admit(store: &Store, host: &str) -> Result<()> {
    with_deadline(async {
        let mut tx = store.begin().await?;
        let Some(host) = tx.lock_room(Some(host)).await?.pop() else { return Ok(()) };
        let mut waiting = tx.lock_waiting_labs(&host.lab_host_id).await?;
        let needs: Vec<_> = waiting.iter().map(|lab| lab.room).collect();
        waiting.truncate(placement::admissible(&host, &needs));
        if !waiting.is_empty() {
            tx.admit(&waiting).await?;
            tx.notify(Notification::Host(host.lab_host_id));
        }
        tx.commit().await
    })
    .await
}
