//! A new environment with its first lab.

use serde_json::json;
use uuid::Uuid;

use super::{
    allocation::{self, Order},
    apply::{apply, commit},
};
use crate::{
    config::{Policy, Template},
    domain::Input,
    error::{Error, Result},
    store::{Caller, EnvironmentTx, OperationRef, Store, Tx, with_deadline},
};

pub struct NewEnvironment<'a> {
    pub student_id: &'a str,
    /// As the request gave it, so that a repeat is still one after the default changes.
    pub template: Option<&'a str>,
}

/// The template of this name, or the default one.
pub fn template_named<'a>(
    policy: &'a Policy,
    name: Option<&str>,
) -> Result<(&'a str, &'a Template)> {
    let name = name.unwrap_or(&policy.default_template);
    let found =
        policy.templates.get_key_value(name).map(|(name, template)| (name.as_str(), template));
    found.ok_or_else(|| {
        let known = policy.templates.keys().cloned().collect::<Vec<_>>().join(", ");
        Error::UnknownTemplate { name: name.into(), known }
    })
}

pub async fn create(
    store: &Store,
    new: &NewEnvironment<'_>,
    policy: &Policy,
    caller: &Caller,
) -> Result<OperationRef> {
    with_deadline(async {
        let mut tx = store.begin().await?;
        let request = json!(["create", new.student_id, new.template]).to_string();
        if let Some(operation) = tx.earlier_request(caller, &request).await? {
            return Ok(operation);
        }
        if let Some(id) = tx.lock_student(new.student_id).await? {
            return Err(Error::StudentHasOne(id, tx.lock_environment(id).await?.state()));
        }
        let mut env = insert(tx, new, policy, &caller.actor).await?;
        env.remember_request(caller, &request).await?;
        let operation = env.operation();
        commit(env, policy).await?;
        Ok(operation)
    })
    .await
}

/// For a transaction that has locked the student, and found that they have no environment.
pub(super) async fn insert(
    mut tx: Tx,
    new: &NewEnvironment<'_>,
    policy: &Policy,
    actor: &str,
) -> Result<EnvironmentTx> {
    let (name, template) = template_named(policy, new.template)?;
    let order = Order {
        environment: Uuid::new_v4(),
        student_id: new.student_id,
        template: name,
        spec: &template.spec,
        opened_late: template.keep_opened_late,
        replaces: None,
    };
    let lab = allocation::allocate(&mut tx, &order).await?;
    let mut env =
        tx.insert_environment(order.environment, new.student_id, name, template.idle, lab).await?;
    apply(&mut env, Input::Created { template: name.into() }, actor, policy).await?;
    Ok(env)
}
