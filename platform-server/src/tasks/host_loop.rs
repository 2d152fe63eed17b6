//! One connection to one host: send it what is wanted, and record what it reports.
//!
//! Recovery is this same loop. Each connection starts by comparing the host's whole listing, and
//! nothing is sent to, placed on or reaped from the host before that. Silence changes no lab.

use std::{collections::HashMap, time::Duration};

use anyhow::Context;
use rootnode_proto::labhost::{ApplyRequest, HostInfo, WatchRequest, WatchResponse};
use tokio::time::{Instant, timeout};
use tonic::Streaming;

use crate::{
    agent::{self, Address, Agent},
    report::{self, Notice, Refusal, Report},
    store::{self, Store, Wake},
};

/// Three missed heartbeats.
const SILENCE: Duration = Duration::from_secs(7);
/// Guarantees progress when a notification is lost.
const RESEND_EVERY: Duration = Duration::from_secs(2);
const HEARD_EVERY: Duration = Duration::from_secs(1);

pub async fn run(store: &Store, address: &Address) -> anyhow::Result<()> {
    let Err(error) = converse(store, address).await;
    // Our own database's trouble says nothing about the host.
    if !error.is::<store::Error>() {
        store.unreachable(&address.lab_host_id, &format!("{error:#}")).await?;
    }
    Err(error)
}

type Never = std::convert::Infallible;

async fn converse(store: &Store, address: &Address) -> anyhow::Result<Never> {
    let host = &address.lab_host_id;
    let mut agent = address.connect().await?;
    let mut stream = agent.watch(WatchRequest {}).await.map_err(agent::explain)?.into_inner();
    let mut recorder = Recorder { store, host, heard: None };
    recorder.record(next(&mut stream).await?, true).await?;
    tracing::info!("connected");
    let record = async {
        loop {
            recorder.record(next(&mut stream).await?, false).await?;
        }
    };
    tokio::select! {
        ended = record => ended,
        ended = send(store, host, agent) => ended,
    }
}

async fn next(stream: &mut Streaming<WatchResponse>) -> anyhow::Result<WatchResponse> {
    let message = timeout(SILENCE, stream.message()).await.ok().context("the agent went silent")?;
    message.map_err(agent::explain)?.context("the agent ended its watch")
}

async fn send(store: &Store, host: &str, mut agent: Agent) -> anyhow::Result<Never> {
    let mut wakes = store.subscribe(Wake::Host(host.into()));
    loop {
        let labs = store.unsent(host).await?;
        let sent: HashMap<_, _> =
            labs.iter().map(|lab| (lab.lab_id.clone(), lab.generation)).collect();
        if sent.is_empty() {
            wakes.next(RESEND_EVERY).await;
            continue;
        }
        let answer = agent.apply(ApplyRequest { labs }).await.map_err(agent::explain)?.into_inner();
        let mut accepted = sent;
        for rejection in answer.rejected {
            if let Some(generation) = accepted.remove(&rejection.lab_id) {
                let reason = report::line(&rejection.reason).unwrap_or_default();
                tracing::warn!(lab = rejection.lab_id, "the host rejected a lab: {reason}");
                store.rejected(&rejection.lab_id.parse()?, generation, reason).await?;
            }
        }
        if accepted.is_empty() {
            wakes.next(RESEND_EVERY).await;
        }
        store.accepted(host, &accepted).await?;
    }
}

struct Recorder<'a> {
    store: &'a Store,
    host: &'a str,
    heard: Option<(Instant, HostInfo)>,
}

impl Recorder<'_> {
    async fn record(&mut self, message: WatchResponse, is_listing: bool) -> anyhow::Result<()> {
        let (store, host) = (self.store, self.host);
        let reports: anyhow::Result<Vec<_>> =
            message.labs.into_iter().map(Report::try_from).collect();
        let reports = reports.context("the agent sent a malformed report")?;
        if is_listing {
            store.compare(host, &reports).await?;
        }
        for report in &reports {
            store.observe(host, report).await?;
        }

        let info = message.host.unwrap_or_default();
        if !self.heard.as_ref().is_some_and(|(at, old)| at.elapsed() < HEARD_EVERY && *old == info)
        {
            store.heard(host, &info).await?;
            self.heard = Some((Instant::now(), info));
        }
        for notice in message.notices.into_iter().filter_map(Notice::new) {
            store.notice(host, &notice).await?;
        }
        let refusals: Vec<_> = message.refusals.into_iter().filter_map(Refusal::new).collect();
        if !refusals.is_empty() {
            store.count_refusals(host, &refusals).await?;
        }
        Ok(())
    }
}
