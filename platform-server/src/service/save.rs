//! Commits a save together with what it was for: the lab's removal, or the next lab.

use rootnode_proto::labhost::Phase;
use serde_json::json;

use super::apply::{apply, commit};
use crate::{
    config::Policy,
    domain::{DesiredState, Input},
    hosts::report::Report,
    store::{Chore, EnvironmentTx, LabRecord, Notification, Result, SYSTEM, Store, with_deadline},
};

pub enum Saved {
    Archive(Vec<u8>),
    /// The container is gone, so the earlier archive is all that there is.
    Nothing,
    Failed(String),
}

pub async fn saved(store: &Store, chore: &Chore, saved: Saved, policy: &Policy) -> Result<()> {
    with_deadline(async {
        let mut env = store.lock(chore.environment_id).await?;
        let lab = env.tx.lab(&chore.lab_id).await?;
        let Some(lab) = lab.filter(|lab| lab.saving && lab.generation == chore.generation) else {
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

async fn keep(env: &mut EnvironmentTx, saved: Saved) -> Result<Input> {
    Ok(match saved {
        Saved::Archive(archive) if env.replace_archive(&archive).await? => {
            let detail = json!({ "lab_id": env.lab.lab_id, "bytes": archive.len() });
            env.event("work_saved", SYSTEM, detail);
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
    let LabRecord { lab_id, generation, facts, room, .. } = lab.clone();
    env.tx.want(&mut lab, DesiredState::Absent, false).await?;
    env.tx.notify(Notification::Host(lab.lab_host_id.clone()));
    match saved {
        Saved::Archive(archive) => {
            let name = format!("{}@{lab_id}", env.template);
            env.add_archive(&name, &archive).await?;
            env.event("work_set_aside", SYSTEM, json!({ "lab_id": lab_id, "archive": name }));
        }
        Saved::Nothing => {}
        Saved::Failed(why) => {
            env.event("save_failed", SYSTEM, json!({ "lab_id": lab_id, "reason": why }));
            env.tx.release(&mut lab).await?;
            let orphan =
                Report { lab_id, generation, phase: Phase::Stopped, failure: None, facts, room };
            env.tx.note_orphan(&lab.lab_host_id, &orphan).await?;
        }
    }
    Ok(())
}
