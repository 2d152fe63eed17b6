//! Records why a lab cannot be stopped, saved or removed. That ends when the step succeeds.

use rootnode_api::{EventDetail, EventType};
use rootnode_proto::LabId;

use crate::{
    domain::DesiredState,
    error::Result,
    store::{LabRecord, SYSTEM, Store, with_deadline},
};

#[derive(Clone, Copy)]
pub enum Step {
    /// A stop or a removal.
    Teardown,
    Save,
}

pub async fn block(
    store: &Store,
    lab_id: &LabId,
    generation: i64,
    step: Step,
    reason: &str,
) -> Result<()> {
    let is_news = |lab: &LabRecord| {
        let under_way = match step {
            Step::Teardown => lab.desired != DesiredState::Running && !lab.is_settled(),
            Step::Save => lab.saving,
        };
        let stands = lab.generation == generation && !lab.released;
        under_way && stands && lab.blocked.as_deref() != Some(reason)
    };
    with_deadline(async {
        let Some(lab) = store.lab(lab_id).await?.filter(is_news) else { return Ok(()) };
        let Some(environment) = lab.environment_id else {
            let mut tx = store.begin().await?;
            if is_news(&tx.lock_lab(lab_id).await?) {
                tx.block(lab_id, reason).await?;
            }
            return tx.commit().await;
        };
        let mut env = store.lock(environment).await?;
        let Some(lab) = env.tx.lab(lab_id.as_str()).await?.filter(is_news) else { return Ok(()) };
        env.tx.block(lab_id, reason).await?;
        if lab.blocked.is_none() {
            let (lab_id, reason) = (Some(lab_id.to_string()), reason.to_owned().into());
            env.event(
                EventType::Blocked,
                SYSTEM,
                EventDetail { lab_id, reason, ..Default::default() },
            );
        }
        env.commit().await
    })
    .await
}
