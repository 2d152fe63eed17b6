//! Carries bytes between a gateway and the one port of a running lab. It parses none of them.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream::BoxStream};
use rootnode_proto::{
    labhost::{TunnelRequest, TunnelResponse, tunnel_server::Tunnel},
    tunnel::CHUNK_BYTES,
};
use tokio::{
    io::AsyncWriteExt,
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use crate::labs::{DesiredState, Labs, Record};

/// For the first message, and for the lab's port. It allows for two lost SYNs.
const OPEN_DEADLINE: Duration = Duration::from_secs(5);
/// A lab that reads nothing for this long loses the tunnel. A gateway that has given up cannot
/// say so through a full window.
const STALL_DEADLINE: Duration = Duration::from_secs(300);

pub struct Service(pub Arc<Labs>);

/// Where a tunnel to this lab leads, if it may have one.
fn destination(record: &Record) -> Option<SocketAddr> {
    let running =
        record.goal == DesiredState::Running && record.failure.is_none() && record.was_used();
    let port = record.spec.as_ref()?.port.try_into().ok()?;
    running.then_some((record.subnet?.address(), port).into())
}

#[tonic::async_trait]
impl Tunnel for Service {
    type OpenStream = BoxStream<'static, Result<TunnelResponse, Status>>;

    async fn open(
        &self,
        request: Request<Streaming<TunnelRequest>>,
    ) -> Result<Response<Self::OpenStream>, Status> {
        let mut messages = request.into_inner();
        let first = timeout(OPEN_DEADLINE, messages.message()).await.unwrap_or(Ok(None))?;
        let first = first.unwrap_or_default();
        let id = first.lab_id.parse()?;

        let labs = self.0.clone();
        let not_running = || Status::failed_precondition("the lab is not running on this host");
        let mut changes = labs.signals(&id).ok_or_else(not_running)?.attempt.subscribe();
        let current = move || destination(&labs.record(&id)?);
        let address = current().ok_or_else(not_running)?;
        let stream = timeout(OPEN_DEADLINE, TcpStream::connect(address))
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(|error| Status::failed_precondition(format!("the lab's port: {error}")))?;
        // A removed lab's address goes to another lab.
        current().ok_or_else(not_running)?;
        stream.set_nodelay(true)?;

        let (from_lab, to_lab) = stream.into_split();
        let stopped =
            async move { while changes.changed().await.is_ok() && current().is_some() {} };
        let ended = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::select! {
                () = stopped => {}
                () = write_until_stalled(first.data, messages, to_lab) => {}
            }
        }));
        let output = futures::stream::try_unfold(from_lab, async |from_lab| {
            Ok(read(&from_lab).await?.map(|data| (TunnelResponse { data }, from_lab)))
        });
        Ok(Response::new(output.take_until(ended).boxed()))
    }
}

async fn write_until_stalled(
    mut data: Bytes,
    mut messages: Streaming<TunnelRequest>,
    mut lab: OwnedWriteHalf,
) {
    loop {
        let Ok(written) = timeout(STALL_DEADLINE, lab.write_all(&data)).await else { return };
        drop(data);
        if written.is_err() {
            break;
        }
        let Ok(Some(message)) = messages.message().await else { break };
        data = message.data;
    }
    // The lab sees the end of its input, and may still have an answer to give.
    drop(lab);
    std::future::pending().await
}

/// Takes a buffer only once there is something to read, so that an idle tunnel holds none.
async fn read(lab: &OwnedReadHalf) -> io::Result<Option<Bytes>> {
    loop {
        lab.readable().await?;
        let mut data = BytesMut::with_capacity(CHUNK_BYTES);
        match lab.try_read_buf(&mut data) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => return Ok((read? > 0).then(|| data.freeze())),
        }
    }
}
