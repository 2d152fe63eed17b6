//! One connection to one host: send it what is wanted, and record what it reports.
//!
//! Recovery is this same loop. Each connection starts by comparing the host's whole listing, and
//! nothing is sent to, placed on or reaped from the host before that. Silence changes no lab.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use prost::Message;
use rootnode_platform::{Notification, dial::explain, text::line};
use rootnode_proto::labhost::{ApplyRequest, HostInfo, Rejection, WatchRequest, WatchResponse};
use rootnode_service::LiveFile;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tonic::Streaming;

use super::{images, rate_limits::RateLimits, waiting::Waiting};
use crate::{
    config::Policy,
    error::Error,
    hosts::{
        Address, Agent, AgentChannel,
        report::{Notice, Refusal, Report},
    },
    service, snapshots,
    store::{Leases, Sent, Store},
};

/// Three missed heartbeats.
const SILENCE: Duration = Duration::from_secs(7);
const HEARD_EVERY: Duration = Duration::from_secs(1);
/// What an honest host says of one wanted state: accepted, under way, placed and done.
const REPORTS_PER_LAB: usize = 4;
/// This many refusals are about as much work as one notice.
const REFUSALS_PER_REMARK: usize = 20;

pub struct HostLoop {
    pub store: Store,
    pub policy: LiveFile<Policy>,
    pub leases: Arc<Mutex<Leases>>,
    pub address: Address,
    pub limits: Arc<RateLimits>,
}

impl HostLoop {
    pub async fn run(&self) -> anyhow::Result<()> {
        // A host that is down is cheap to try, and fails alike each time. One that answers is not.
        let (error, answered) = match AgentChannel::open(&self.address).await {
            Ok(channel) => {
                let Err(error) = Box::pin(self.converse(channel)).await;
                (error, true)
            }
            Err(error) => (error, false),
        };
        // Our own database's trouble says nothing about the host.
        if !error.is::<Error>() {
            self.store.unreachable(self.host(), &format!("{error:#}")).await?;
        }
        self.limits.failures.take(answered.into()).await;
        Err(error)
    }

    fn host(&self) -> &str {
        &self.address.lab_host_id
    }

    async fn converse(&self, channel: AgentChannel) -> anyhow::Result<Infallible> {
        let mut agent = Agent::new(channel.clone());
        let mut stream = agent.watch(WatchRequest {}).await.map_err(explain)?.into_inner();
        let mut heard = None;
        self.record(next(&mut stream).await?, &mut heard).await?;
        tracing::info!("connected");
        let record = async {
            loop {
                self.record(next(&mut stream).await?, &mut heard).await?;
            }
        };
        let waiting = Waiting {
            store: self.store.clone(),
            agent: agent.clone(),
            policy: self.policy.clone(),
            limits: self.limits.clone(),
        };
        tokio::select! {
            ended = record => ended,
            ended = images::run(&self.store, self.host(), agent.clone(), self.policy.clone()) => ended,
            ended = self.send(agent.clone()) => ended,
            ended = waiting.run(self.host()) => ended,
            ended = channel.refresh_tls(&self.address) => ended,
        }
    }

    async fn send(&self, mut agent: Agent) -> anyhow::Result<Infallible> {
        let store = &self.store;
        let mut wakes = store.database.subscribe(Notification::Host(self.host().into()));
        loop {
            let (mut labs, mut sent, mut rejected) = (Vec::new(), HashMap::new(), Vec::new());
            for (lab, version) in store.unsent(self.host()).await? {
                sent.insert(lab.lab_id.clone(), version);
                if lab.restore
                    && let Some(reason) = snapshots::stage(store, &mut agent, &lab.lab_id).await?
                {
                    rejected.push(Rejection { lab_id: lab.lab_id, reason });
                } else {
                    labs.push(lab);
                }
            }
            if !labs.is_empty() {
                let answer = agent.apply(ApplyRequest { labs }).await.map_err(explain)?;
                rejected.extend(answer.into_inner().rejected);
            }
            for Rejection { lab_id, reason } in rejected {
                if let Some(Sent { generation, .. }) = sent.remove(&lab_id) {
                    let reason = line(&reason).unwrap_or_default();
                    if self.limits.failures.try_take(1) {
                        tracing::warn!(lab = lab_id, ?reason, "the host rejected a lab");
                    }
                    service::rejected(
                        store,
                        lab_id.parse()?,
                        generation,
                        reason,
                        &self.policy.get(),
                    )
                    .await?;
                }
            }
            if sent.is_empty() {
                wakes.next(Duration::MAX).await;
            } else {
                self.limits.reports.give(REPORTS_PER_LAB * sent.len());
                store.accepted(self.host(), sent).await?;
            }
        }
    }

    /// `heard` is what was last written of the host, and `None` for the listing.
    async fn record(
        &self,
        message: WatchResponse,
        heard: &mut Option<(Instant, HostInfo)>,
    ) -> anyhow::Result<()> {
        let (store, host, policy) = (&self.store, self.host(), self.policy.get());
        let limits = &self.limits;
        limits.stream.take(1 + message.encoded_len() / 1024).await;
        let reports: anyhow::Result<Vec<_>> =
            message.labs.into_iter().map(Report::try_from).collect();
        let reports = reports.context("the agent sent a malformed report")?;
        if heard.is_none() {
            service::recover_deadlines(store, host, &reports).await?;
            store.compare(host, &reports).await?;
        }
        for report in &reports {
            limits.reports.take(1).await;
            service::observe(store, host, report, &policy).await?;
        }
        if heard.is_none() {
            self.leases.lock().await.compared(host).await?;
        }

        let info = message.host.unwrap_or_default();
        if !heard.as_ref().is_some_and(|(at, old)| at.elapsed() < HEARD_EVERY && *old == info) {
            limits.reports.take(1).await;
            service::hear(store, host, &info).await?;
            *heard = Some((Instant::now(), info));
        }
        let notices = message.notices.into_iter().filter_map(Notice::new);
        for notice in notices.take_while(|_| limits.remarks.try_take(1)) {
            match notice {
                Notice::FirewallRepaired => store.count_firewall_repair(host).await?,
                Notice::Event { lab_id, event, detail } => {
                    store.insert_lab_event(host, &lab_id, event, &detail).await?;
                }
            }
        }
        let refusals: Vec<_> = message.refusals.into_iter().filter_map(Refusal::new).collect();
        if !refusals.is_empty()
            && limits.remarks.try_take(refusals.len().div_ceil(REFUSALS_PER_REMARK))
        {
            store.count_refusals(host, &refusals).await?;
        }
        Ok(())
    }
}

async fn next(stream: &mut Streaming<WatchResponse>) -> anyhow::Result<WatchResponse> {
    let message = timeout(SILENCE, stream.message()).await.ok().context("the agent went silent")?;
    message.map_err(explain)?.context("the agent ended its watch")
}
