//! What the checks share: a deadline for each look, and two common fixes.

use std::time::Duration;

use anyhow::Context;

/// For each look at something that may hang. Two in a row fit the platform's 15 s for a call.
const DEADLINE: Duration = Duration::from_secs(6);
pub const RESTART_AGENT: &str = "systemctl restart labhost-agent";
pub const AS_ROOT: &str = "sudo --preserve-env labhost-agent doctor";

pub async fn with_deadline<T, E>(look: impl Future<Output = Result<T, E>>) -> anyhow::Result<T>
where
    anyhow::Error: From<E>,
{
    let late = || format!("no answer within {}", humantime::format_duration(DEADLINE));
    Ok(tokio::time::timeout(DEADLINE, look).await.ok().with_context(late)??)
}
