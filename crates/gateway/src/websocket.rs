//! Relays an open WebSocket byte for byte, so that subprotocols and compression need no support.

use std::{io, pin::pin, sync::Arc, time::Duration};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use crate::{activity::Activity, frames::Frames};

/// For each direction of each socket. Terminals send little at a time.
const BUFFER_BYTES: usize = 8 * 1024;
/// How long a lab has to take the last bytes of a student who has left.
const LINGER: Duration = Duration::from_secs(5);
/// An empty, unmasked ping. Its pong goes on to the lab, which keeps the lab's own proxy awake.
const PING: [u8; 2] = [0x89, 0];

pub async fn relay(
    student: OnUpgrade,
    lab: OnUpgrade,
    activity: Option<Arc<Activity>>,
    ping_after: Duration,
) {
    let Ok((student, lab)) = tokio::try_join!(student, lab) else { return };
    let (from_student, to_student) = tokio::io::split(TokioIo::new(student));
    let (from_lab, to_lab) = tokio::io::split(TokioIo::new(lab));
    let mut output = pin!(output(from_lab, to_student, ping_after));
    tokio::select! {
        _ = &mut output => {}
        _ = input(from_student, to_lab, activity) => drop(timeout(LINGER, output).await),
    }
}

async fn input(
    mut student: impl AsyncRead + Unpin,
    mut lab: impl AsyncWrite + Unpin,
    activity: Option<Arc<Activity>>,
) -> io::Result<()> {
    let (mut frames, mut buffer) = (Frames::default(), Vec::with_capacity(BUFFER_BYTES));
    while student.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
        if let (true, Some(activity)) = (frames.advance(&buffer)?, &activity) {
            activity.note();
        }
        lab.write_all(&buffer).await?;
        buffer.clear();
    }
    lab.shutdown().await
}

async fn output(
    mut lab: impl AsyncRead + Unpin,
    mut student: impl AsyncWrite + Unpin,
    ping_after: Duration,
) -> io::Result<()> {
    let (mut frames, mut buffer) = (Frames::default(), Vec::with_capacity(BUFFER_BYTES));
    loop {
        match timeout(ping_after, lab.read_buf(&mut buffer)).await {
            Ok(Ok(0) | Err(_)) => return student.shutdown().await,
            Ok(Ok(_)) => frames.advance(&buffer).map(drop)?,
            Err(_) if frames.at_boundary() => buffer.extend(PING),
            Err(_) => continue,
        }
        student.write_all(&buffer).await?;
        student.flush().await?;
        buffer.clear();
    }
}
