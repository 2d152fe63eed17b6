//! Carries a tunnel's bytes both ways.
//!
//! Short messages are copied, which takes the fewest system calls. A stream in full flow is spliced
//! through a pipe and never enters this process. A quiet tunnel holds neither buffer nor pipe.

mod activity;
mod pipes;

use std::{
    future::poll_fn,
    io,
    mem::MaybeUninit,
    pin::Pin,
    task::{Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWriteExt, ReadBuf},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::Semaphore,
};

pub use self::{activity::Activity, pipes::Pipes};

/// One TLS record's worth. A read that fills it is the sign of a stream in full flow.
const COPY_BYTES: usize = 16 * 1024;

pub struct Relay<'a> {
    pub pipes: &'a Pipes,
    /// The lab's share of the pipes. A tunnel that nobody reads from keeps its pipe.
    pub share: &'a Semaphore,
    pub activity: &'a Activity,
}

impl Relay<'_> {
    /// Runs until both sides have finished sending, or either fails.
    pub async fn between(&self, one: &mut TcpStream, other: &mut TcpStream) -> io::Result<()> {
        let (from_one, to_one) = one.split();
        let (from_other, to_other) = other.split();
        tokio::try_join!(self.pump(from_one, to_other), self.pump(from_other, to_one))?;
        Ok(())
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut flowing = false;
        loop {
            let spliced =
                if flowing { self.splice(from.as_ref(), to.as_ref()).await? } else { None };
            let moved = match spliced {
                Some(moved) => moved,
                None => copy(&mut from, &mut to).await?,
            };
            if moved == 0 {
                return to.shutdown().await;
            }
            self.activity.touch();
            flowing = moved >= COPY_BYTES;
        }
    }

    /// Waits for bytes and moves them through a pipe. `None` when no pipe is to be had.
    async fn splice(&self, from: &TcpStream, to: &TcpStream) -> io::Result<Option<usize>> {
        loop {
            from.readable().await?;
            let Ok(_share) = self.share.try_acquire() else { return Ok(None) };
            let Some(mut pipe) = self.pipes.take() else { return Ok(None) };
            let moved = match pipe.fill(from) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                filled => filled?,
            };
            while !pipe.is_empty() {
                pipe.drain(to).await?;
                self.activity.touch();
            }
            return Ok(Some(moved));
        }
    }
}

/// Waits for bytes and copies them. They stay on the stack unless the receiver is behind.
async fn copy(from: &mut ReadHalf<'_>, to: &mut WriteHalf<'_>) -> io::Result<usize> {
    let (moved, unsent) = poll_fn(|cx| {
        let mut space = [MaybeUninit::uninit(); COPY_BYTES];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(Pin::new(&mut *from).poll_read(cx, &mut buffer))?;
        let bytes = buffer.filled();
        let sent = match (!bytes.is_empty()).then(|| to.try_write(bytes)).transpose() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            sent => sent?.unwrap_or(0),
        };
        Poll::Ready(io::Result::Ok((bytes.len(), bytes[sent..].to_vec())))
    })
    .await?;
    to.write_all(&unsent).await?;
    Ok(moved)
}
