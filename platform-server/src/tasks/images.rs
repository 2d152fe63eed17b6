//! Has one host pull the templates' images before a student needs them, and notes which it has.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use rootnode_platform::text::line;
use rootnode_proto::labhost::PrepareRequest;
use rootnode_service::LiveFile;

use crate::{config::Policy, hosts::Agent, store::Store};

/// Notices an image that was removed by hand.
const SETTLED_TICK: Duration = Duration::from_secs(60);
const PULLING_TICK: Duration = Duration::from_secs(2);

pub async fn run(
    store: &Store,
    host: &str,
    mut agent: Agent,
    mut policy: LiveFile<Policy>,
) -> anyhow::Result<Infallible> {
    loop {
        let wanted: BTreeSet<_> =
            policy.get().templates.values().map(|t| t.spec.image.clone()).collect();
        let mut tick = PULLING_TICK;
        // A host that cannot say now is asked again. Its watch tells whether it is in trouble.
        if let Ok(answer) =
            agent.prepare(PrepareRequest { images: wanted.iter().cloned().collect() }).await
        {
            let states = || wanted.iter().zip(&answer.get_ref().images);
            let present: Vec<_> =
                states().filter(|(_, s)| s.present).map(|(image, _)| image.as_str()).collect();
            let problem =
                states().find_map(|(image, s)| Some(format!("{image}: {}", line(&s.problem)?)));
            store.note_images(host, &present, problem).await?;
            if present.len() == wanted.len() {
                tick = SETTLED_TICK;
            }
        }
        let _ = tokio::time::timeout(tick, policy.changed()).await;
    }
}
