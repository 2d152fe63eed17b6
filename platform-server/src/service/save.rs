//! Commits a save together with what it was for: the lab's removal, or the next lab.

use rootnode_api::{EventDetail, EventType};
use rootnode_platform::Notification;
use rootnode_proto::labhost::Phase;

use super::apply::{apply, commit};
use crate::{
    config::Policy,
    domain::{DesiredState, Input},
    error::Result,
    store::{EnvironmentTx, LabRecord, SYSTEM, Store, WaitingLab, with_deadline},
};

pub enum Saved {
    Archive(Vec<u8>),
    /// The container is gone, so the earlier archive is all that there is.
    Nothing,
    Failed(String),
}

pub async fn saved(
    store: &Store,
    waiting: &WaitingLab,
    saved: Saved,
    policy: &Policy,
) -> Result<()> {
    with_deadline(async {
        let mut env = store.lock(waiting.environment_id).await?;
        let lab = env.tx.lab(waiting.lab_id.as_str()).await?;
        let Some(lab) = lab.filter(|lab| lab.saving && lab.generation == waiting.generation) else {
            return Ok(());
        };
        if lab.lab_id == env.lab.lab_id {
            let input = keep(&mut env, saved).await?;
            apply(&mut env, input, SYSTEM, policy).await?;
        } else {
            set_aside(&mut env, lab, saved).await?;
        }
        commit(env, policy).await
    })
    .await
}

fn about(lab: &LabRecord) -> EventDetail {
    EventDetail { lab_id: Some(lab.lab_id.to_string()), ..Default::default() }
}

async fn keep(env: &mut EnvironmentTx, saved: Saved) -> Result<Input> {
    Ok(match saved {
        Saved::Archive(archive) if env.replace_archive(&archive).await? => {
            let detail = EventDetail { bytes: Some(archive.len() as u64), ..about(&env.lab) };
            env.event(EventType::WorkSaved, SYSTEM, detail);
            Input::Saved
        }
        Saved::Archive(_) => {
            Input::SaveFailed("the student has an archive that this lab did not start from".into())
        }
        Saved::Nothing => Input::Saved,
        Saved::Failed(why) => Input::SaveFailed(why),
    })
}

/// The student has moved on, so a lab that they left on a silent host replaces no archive. One that
/// cannot be saved is left to the operator, as an orphan.
async fn set_aside(env: &mut EnvironmentTx, mut lab: LabRecord, saved: Saved) -> Result<()> {
    let orphan = lab.as_report(Phase::Stopped);
    env.tx.want(&mut lab, DesiredState::Absent, false).await?;
    env.tx.notify(Notification::Host(lab.lab_host_id.clone()));
    match saved {
        Saved::Archive(archive) => {
            let name = format!("{}@{}", env.template, lab.lab_id);
            env.add_archive(&name, &archive).await?;
            env.event(
                EventType::WorkSetAside,
                SYSTEM,
                EventDetail { archive: Some(name), ..about(&lab) },
            );
        }
        Saved::Nothing => {}
        Saved::Failed(why) => {
            env.event(
                EventType::SaveFailed,
                SYSTEM,
                EventDetail { reason: why.into(), ..about(&lab) },
            );
            env.tx.release(&mut lab).await?;
            env.tx.note_orphan(&lab.lab_host_id, &orphan).await?;
        }
    }
    Ok(())
}
