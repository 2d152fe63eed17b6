//! The `LabHost` service: each call, handed to the part of the agent that does it.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use rootnode_proto::labhost::{
    ApplyRequest, ApplyResponse, CanaryRequest, DescribeRequest, DoctorRequest, DoctorResponse,
    HostInfo, ListLabsRequest, ListLabsResponse, LogsRequest, LogsResponse, Phase, PrepareRequest,
    PrepareResponse, ProbeRequest, ProbeResponse, SaveRequest, SaveResponse, StageRequest,
    StageResponse, WatchRequest, WatchResponse, lab_host_server::LabHost,
};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    converge::Converger,
    docker::Docker,
    doctor::{self, canary::Canary},
    health,
    images::Pulls,
    labs::{Labs, Record},
    outbox::Outbox,
    settings::Settings,
    status::HostStatus,
    work::Staging,
};

const DEFAULT_LOG_LINES: u32 = 200;
const MAX_LOG_BYTES: usize = 1024 * 1024;

type Answer<T> = Result<Response<T>, Status>;

pub struct Service {
    pub settings: Arc<Settings>,
    pub status: Arc<HostStatus>,
    pub converger: Arc<Converger>,
    pub labs: Arc<Labs>,
    pub docker: Arc<Docker>,
    pub outbox: Arc<Outbox>,
    pub work: Arc<Staging>,
    pub pulls: Pulls,
    pub canary: Canary,
}

impl Service {
    /// A failed listing is not an empty host.
    fn recovered(&self) -> Result<&Self, Status> {
        let not_yet = || {
            let problem = self.docker.problem();
            Status::unavailable(problem.unwrap_or_else(|| "Docker has not listed its labs".into()))
        };
        self.status.recovered.get().map(|()| self).ok_or_else(not_yet)
    }

    fn record(&self, id: &str) -> Result<Record, Status> {
        let id = id.parse()?;
        self.recovered()?.labs.record(&id).ok_or_else(|| Status::not_found("no such lab"))
    }
}

#[tonic::async_trait]
impl LabHost for Service {
    type WatchStream = BoxStream<'static, Result<WatchResponse, Status>>;
    type CanaryStream = BoxStream<'static, Result<DoctorResponse, Status>>;
    type SaveStream = tokio_stream::wrappers::ReceiverStream<Result<SaveResponse, Status>>;

    async fn describe(&self, _: Request<DescribeRequest>) -> Answer<HostInfo> {
        Ok(Response::new(self.status.info()))
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Answer<ApplyResponse> {
        let converger = self.recovered()?.converger.clone();
        // In a task, because a cancelled call drops its handler halfway.
        let accept = tokio::spawn(async move { converger.accept(request.into_inner().labs).await });
        match accept.await.map_err(anyhow::Error::from).flatten() {
            Ok(rejected) => Ok(Response::new(ApplyResponse { rejected })),
            Err(error) => Err(Status::internal(format!("{error:#}"))),
        }
    }

    async fn list_labs(&self, _: Request<ListLabsRequest>) -> Answer<ListLabsResponse> {
        let (mut labs, _) = self.recovered()?.labs.reports_since(None);
        labs.sort_by(|a, b| a.lab_id.cmp(&b.lab_id));
        Ok(Response::new(ListLabsResponse { labs }))
    }

    async fn watch(&self, _: Request<WatchRequest>) -> Answer<Self::WatchStream> {
        let Self { status, labs, outbox, .. } = self.recovered()?;
        Ok(Response::new(
            super::watch::stream(status.clone(), labs.clone(), outbox).map(Ok).boxed(),
        ))
    }

    async fn doctor(&self, request: Request<DoctorRequest>) -> Answer<DoctorResponse> {
        let checks = doctor::examine(&self.settings, request.get_ref()).await;
        Ok(Response::new(DoctorResponse { checks: checks.into_iter().map(Into::into).collect() }))
    }

    async fn canary(&self, request: Request<CanaryRequest>) -> Answer<Self::CanaryStream> {
        let answers = self.recovered()?.canary.clone().start(request.into_inner());
        Ok(Response::new(answers.map(Ok).boxed()))
    }

    async fn prepare(&self, request: Request<PrepareRequest>) -> Answer<PrepareResponse> {
        let mut images = Vec::new();
        for image in request.into_inner().images {
            let state = self.pulls.prepare(image).await;
            images.push(state.map_err(|error| Status::unavailable(error.to_string()))?);
        }
        Ok(Response::new(PrepareResponse { images }))
    }

    async fn save(&self, request: Request<SaveRequest>) -> Answer<Self::SaveStream> {
        let SaveRequest { lab_id, generation } = request.into_inner();
        super::work::save(self.labs.clone(), self.docker.clone(), self.record(&lab_id)?, generation)
            .await
            .map(Response::new)
    }

    async fn stage(&self, request: Request<Streaming<StageRequest>>) -> Answer<StageResponse> {
        super::work::stage(&self.work, request.into_inner()).await?;
        Ok(Response::new(StageResponse {}))
    }

    async fn probe(&self, request: Request<ProbeRequest>) -> Answer<ProbeResponse> {
        let record = self.record(&request.get_ref().lab_id)?;
        let labs = &self.labs;
        if let (Some(spec), Some(subnet)) = (&record.spec, record.subnet)
            && labs.report(&record.lab_id).is_some_and(|lab| lab.phase() == Phase::Running)
        {
            let health = health::probe(subnet.address(), spec).await;
            labs.see(&record, |seen| seen.degraded = health.reason);
        }
        Ok(Response::new(ProbeResponse { lab: labs.report(&record.lab_id) }))
    }

    async fn logs(&self, request: Request<LogsRequest>) -> Answer<LogsResponse> {
        let LogsRequest { lab_id, tail_lines } = request.into_inner();
        let lines = if tail_lines == 0 { DEFAULT_LOG_LINES } else { tail_lines };
        let (docker, record) = (&self.docker, self.record(&lab_id)?);
        let unavailable = |error: crate::docker::Error| Status::unavailable(error.to_string());
        let container = docker.container(&record.lab_id).await.map_err(unavailable)?;
        let container = container.ok_or_else(|| Status::not_found("the lab has no container"))?;
        let text = docker.logs(&container.id, lines, MAX_LOG_BYTES).await.map_err(unavailable)?;
        Ok(Response::new(LogsResponse { text }))
    }
}
