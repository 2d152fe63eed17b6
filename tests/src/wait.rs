//! Waiting on a condition.

use std::{
    fmt::Debug,
    io,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

/// Only ends a test that is going to fail, so it is far above any real wait.
pub const PATIENCE: Duration = Duration::from_secs(90);

static SLOWDOWN: AtomicU32 = AtomicU32::new(1);

/// For a world whose machines are this many times slower.
pub fn slow_down(times: u32) {
    SLOWDOWN.store(times, Ordering::Relaxed);
}

pub fn slowed(limit: Duration) -> Duration {
    limit * SLOWDOWN.load(Ordering::Relaxed)
}

pub fn poll<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < slowed(PATIENCE) => {
                std::thread::sleep(
                    (began.elapsed() / 10)
                        .clamp(Duration::from_millis(10), slowed(Duration::from_millis(250))),
                );
            }
            outcome => return outcome,
        }
    }
}

/// Looks until what it sees is good, and returns that. Panics with the last thing it saw.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, good: impl Fn(&T) -> bool) -> T {
    until_ok(what, || {
        let seen = look();
        if good(&seen) { Ok(seen) } else { Err(seen) }
    })
}

#[track_caller]
pub fn until_ok<T, E: Debug>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> T {
    match poll(attempt) {
        Ok(value) => value,
        Err(error) => panic!("gave up waiting for {what}: {error:?}"),
    }
}

/// Repeats a read that a signal cut short. On a socket with a timeout, the end of any child of the
/// test process can do that.
pub fn uninterrupted<T>(mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match read() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
