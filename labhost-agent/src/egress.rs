//! Keeps `egress-proxy` told of the labs, and passes its refusals on.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use anyhow::Context;
use hyper_util::rt::TokioIo;
use rootnode_proto::egress::{
    EgressLab, RefusalBatch, SetLabsRequest, WatchRefusalsRequest,
    egress_control_client::EgressControlClient,
};
use tokio::{net::UnixStream, sync::watch, time::timeout};
use tonic::{Streaming, transport::Endpoint};

use crate::{
    outbox::Outbox,
    roster::{Follower, Members},
    settings::Settings,
};

const RECONNECT: Duration = Duration::from_millis(250);
const DEADLINE: Duration = Duration::from_secs(5);

pub struct Egress {
    pub settings: Arc<Settings>,
    pub progress: Arc<Follower>,
    pub outbox: Arc<Outbox>,
}

impl Egress {
    pub async fn run(self, mut roster: watch::Receiver<Members>) {
        let mut last_error = String::new();
        loop {
            let revision = roster.borrow_and_update().revision;
            let (error, dead) = match UnixStream::connect(&self.settings.proxy_socket).await {
                Ok(stream) => {
                    last_error.clear();
                    let Err(error) = self.follow(stream, &mut roster).await;
                    (format!("{error:#}"), false)
                }
                Err(error) => {
                    let dead =
                        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
                    (format!("{}: {error}", self.settings.proxy_socket.display()), dead)
                }
            };
            // A proxy that is not running knows no lab, so it has forgotten all that left. One that
            // runs and does not answer may not have.
            let outcome = if dead { Ok(()) } else { Err(format!("egress-proxy: {error}")) };
            self.progress.publish(revision, outcome);
            if error != last_error {
                tracing::warn!(
                    "labs may have no way out, as egress-proxy does not answer: {error}"
                );
                last_error = error;
            }
            let _ = timeout(RECONNECT, roster.changed()).await;
        }
    }

    async fn follow(
        &self,
        stream: UnixStream,
        roster: &mut watch::Receiver<Members>,
    ) -> anyhow::Result<std::convert::Infallible> {
        // One connection only: a silent reconnect would hide a restart, which empties the proxy.
        let mut stream = Some(TokioIo::new(stream));
        let connector =
            tower::service_fn(move |_| std::future::ready(stream.take().context("closed")));
        let endpoint =
            Endpoint::from_static("http://proxy").timeout(DEADLINE).connect_timeout(DEADLINE);
        let mut proxy = EgressControlClient::new(endpoint.connect_with_connector(connector).await?);
        let refusals = proxy.watch_refusals(WatchRefusalsRequest {}).await?.into_inner();
        let tell = async {
            loop {
                let (revision, request) = {
                    let members = roster.borrow_and_update();
                    (members.revision, self.request(&members))
                };
                proxy.set_labs(request).await?;
                self.progress.publish(revision, Ok(()));
                roster.changed().await?;
            }
        };
        tokio::select! {
            ended = tell => ended,
            ended = self.pass_on(refusals) => ended,
        }
    }

    fn request(&self, members: &Members) -> SetLabsRequest {
        let labs = members.labs.iter().map(|(id, member)| EgressLab {
            lab_id: id.to_string(),
            address: member.subnet.address().to_string(),
            gateway: member.subnet.gateway().to_string(),
            allow: member.spec.as_ref().map(|spec| spec.allow.clone()).unwrap_or_default(),
        });
        SetLabsRequest { labs: labs.collect(), pool: self.settings.subnet_pool.0.to_string() }
    }

    async fn pass_on(
        &self,
        mut batches: Streaming<RefusalBatch>,
    ) -> anyhow::Result<std::convert::Infallible> {
        loop {
            let batch = batches.message().await?.context("it closed the connection")?;
            // The proxy parses students' bytes, so it is not trusted with the agent's memory.
            let bounded = |refusal: &rootnode_proto::egress::Refusal| {
                refusal.lab_id.len() + refusal.host.len() + refusal.reason.len() <= 400
            };
            self.outbox.refusals.push(batch.refusals.into_iter().filter(bounded));
        }
    }
}
