//! Takes a link back.

use rootnode_api::{EventDetail, EventType};
use uuid::Uuid;

use super::apply::lock_live;
use crate::{
    error::Result,
    store::{Store, with_deadline},
};

pub async fn rotate_token(store: &Store, id: Uuid, actor: &str) -> Result<()> {
    with_deadline(async {
        let mut env = lock_live(store, id).await?;
        env.replace_token().await?;
        env.event(EventType::TokenRotated, actor, EventDetail::default());
        env.commit().await
    })
    .await
}
