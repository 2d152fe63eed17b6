//! A config file that is reloaded when it changes. A bad edit keeps the last good value.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use tokio::sync::watch;

/// Polling sees every way of replacing a file: in place, by rename, or through a symlink.
const POLL: Duration = Duration::from_millis(250);
/// Room for an allowlist of 100,000 names.
const MAX_BYTES: u64 = 4 * 1024 * 1024;

/// Reads a UTF-8 config file of at most 4 MiB, without its byte-order mark.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "the file is larger than 4 MiB");
    let text = str::from_utf8(&bytes).context("the file is not valid UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

struct State<T> {
    value: Arc<T>,
    problem: Option<String>,
}

/// The latest good value of a file.
pub struct LiveFile<T>(watch::Receiver<State<T>>);

impl<T> Clone for LiveFile<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> LiveFile<T> {
    /// Parses the file, which must be good now, and follows it from then on.
    pub fn open(path: PathBuf, parse: fn(&str) -> anyhow::Result<T>) -> anyhow::Result<Self> {
        let load = move |path: &Path| {
            read_text(path)
                .and_then(|text| parse(&text))
                .map(Arc::new)
                .with_context(|| path.display().to_string())
        };
        let mut loaded = stamp(&path);
        let (sender, receiver) = watch::channel(State { value: load(&path)?, problem: None });
        std::thread::spawn(move || {
            let (mut previous, mut unread) = (loaded, false);
            while !sender.is_closed() {
                std::thread::sleep(POLL);
                let now = stamp(&path);
                // An editor that writes in place shows an empty or half file for a moment, which
                // may well parse. So a change must stand for two polls.
                if std::mem::replace(&mut previous, now) != now || now == loaded && !unread {
                    continue;
                }
                let edited = std::mem::replace(&mut loaded, now) != now;
                let outcome = load(&path);
                // Running out of open files passes, and must not cost an edit.
                unread = outcome.as_ref().is_err_and(|error| error.is::<std::io::Error>());
                match outcome {
                    Ok(value) => {
                        sender.send_replace(State { value, problem: None });
                        tracing::info!("reloaded {}", path.display());
                    }
                    Err(_) if unread && !edited => {}
                    Err(error) => {
                        sender.send_modify(|state| state.problem = Some(format!("{error:#}")));
                        tracing::warn!("keeping the last good version of {error:#}");
                    }
                }
            }
        });
        Ok(Self(receiver))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.borrow().value.clone()
    }

    /// What is wrong with the file as it stands on disk, if anything.
    pub fn problem(&self) -> Option<String> {
        self.0.borrow().problem.clone()
    }

    /// Waits for the next edit, good or bad.
    pub async fn changed(&mut self) {
        // The sender's thread lives for as long as any receiver does.
        let _ = self.0.changed().await;
    }
}

fn stamp(path: &Path) -> Option<(u64, u64, i64, i64)> {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_too_large_is_called_so_even_if_the_limit_splits_a_character() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "é".repeat(MAX_BYTES as usize / 2 + 1)).unwrap();
        assert!(read_text(file.path()).unwrap_err().to_string().contains("larger than 4 MiB"));
    }

    #[tokio::test]
    async fn an_edit_that_could_not_be_read_at_first_is_read_again() {
        static REFUSALS: std::sync::Once = std::sync::Once::new();
        let parse = |text: &str| {
            let mut outcome = Ok(text.to_owned());
            if text == "new" {
                REFUSALS
                    .call_once(|| outcome = Err(std::io::Error::from(nix::Error::EMFILE).into()));
            }
            outcome
        };
        let path = tempfile::NamedTempFile::new().unwrap();
        let mut file = LiveFile::open(path.path().into(), parse).unwrap();
        std::fs::write(&path, "new").unwrap();
        let reading = async {
            while *file.get() != "new" {
                file.changed().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), reading).await.unwrap();
        assert!(REFUSALS.is_completed() && file.problem().is_none());
    }

    #[tokio::test]
    async fn a_bad_edit_keeps_the_last_good_value_and_a_good_one_replaces_it() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("number");
        std::fs::write(&path, "\u{feff}1").unwrap();
        let mut file = LiveFile::open(path.clone(), |text| Ok(text.parse::<u8>()?)).unwrap();

        std::fs::write(&path, "many").unwrap();
        file.changed().await;
        assert_eq!(*file.get(), 1);
        assert!(file.problem().unwrap().contains("number: invalid digit"));

        std::fs::write(&path, "2").unwrap();
        file.changed().await;
        assert_eq!((*file.get(), file.problem()), (2, None));
    }
}
