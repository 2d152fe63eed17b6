//! The pipes that `splice` needs between two sockets, lent for one transfer at a time.
//!
//! Only an empty pipe is lent again, so one lab's bytes cannot reach another.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use nix::{
    fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice},
    unistd::pipe2,
};
use parking_lot::Mutex;
use tokio::{
    io::Interest,
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit},
};

/// The largest pipe that an unprivileged process gets by default.
const PIPE_BYTES: usize = 1024 * 1024;
/// By default Linux grants a user 64 MiB of pipes, and only tiny ones after that.
const MAX_PIPES: usize = 48;

pub struct Pipes {
    idle: Mutex<Vec<Ends>>,
    unlent: Semaphore,
}

struct Ends {
    read: OwnedFd,
    write: OwnedFd,
}

impl Default for Pipes {
    fn default() -> Self {
        Self { idle: Mutex::default(), unlent: Semaphore::new(MAX_PIPES) }
    }
}

impl Pipes {
    pub(super) fn take(&self) -> Option<Pipe<'_>> {
        let _lent = self.unlent.try_acquire().ok()?;
        let idle = self.idle.lock().pop();
        Some(Pipe { ends: Some(idle.or_else(open)?), held: 0, pool: self, _lent })
    }
}

fn open() -> Option<Ends> {
    let (read, write) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC).ok()?;
    // A pipe that may not grow still works, in smaller steps.
    let _ = fcntl(&write, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
    Some(Ends { read, write })
}

pub(super) struct Pipe<'a> {
    /// Present until the pipe is dropped.
    ends: Option<Ends>,
    held: usize,
    pool: &'a Pipes,
    _lent: SemaphorePermit<'a>,
}

impl Pipe<'_> {
    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Takes what `from` has received. The pipe is empty, so `WouldBlock` is about the socket.
    pub fn fill(&mut self, from: &TcpStream) -> io::Result<usize> {
        let ends = self.ends();
        self.held = from.try_io(Interest::READABLE, || shift(from, &ends.write, PIPE_BYTES))?;
        Ok(self.held)
    }

    /// Waits until `to` takes some of what the pipe holds.
    pub async fn drain(&mut self, to: &TcpStream) -> io::Result<()> {
        let (ends, held) = (self.ends(), self.held);
        match to.async_io(Interest::WRITABLE, || shift(&ends.read, to, held)).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent => self.held -= sent,
        }
        Ok(())
    }

    fn ends(&self) -> &Ends {
        self.ends.as_ref().expect("only `drop` takes the ends")
    }
}

impl Drop for Pipe<'_> {
    fn drop(&mut self) {
        if self.is_empty() {
            self.pool.idle.lock().extend(self.ends.take());
        }
    }
}

fn shift(from: impl AsFd, to: impl AsFd, at_most: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, at_most, SpliceFFlags::SPLICE_F_NONBLOCK)?)
}
