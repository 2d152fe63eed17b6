//! Kept work on its way into a lab. The platform stages the archive first and then states the
//! generation that restores it, so a restart in between loses nothing.

use std::{
    io,
    path::{Path, PathBuf},
};

use futures::{Stream, TryStreamExt};
use rootnode_proto::LabId;
use tempfile::NamedTempFile;
use tokio::{fs, io::AsyncWriteExt};

/// No lab id starts with it.
const DRAFT_PREFIX: &str = ".draft-";

pub struct Staging(PathBuf);

impl Staging {
    /// Removes the drafts that a crash left, which hold students' work and belong to no lab.
    pub fn new(state_dir: &Path) -> Self {
        let dir = state_dir.join("work");
        for file in dir.read_dir().into_iter().flatten().flatten() {
            if file.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()) {
                let _ = std::fs::remove_file(file.path());
            }
        }
        Self(dir)
    }

    fn path(&self, id: &LabId) -> PathBuf {
        self.0.join(format!("{id}.tar"))
    }

    /// A stream that ends in an error stages nothing.
    pub async fn put(
        &self,
        id: &LabId,
        chunks: impl Stream<Item = io::Result<Vec<u8>>>,
    ) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0).await?;
        let (file, temporary) = NamedTempFile::with_prefix_in(DRAFT_PREFIX, &self.0)?.into_parts();
        let write =
            async |mut file: fs::File, chunk: Vec<u8>| file.write_all(&chunk).await.map(|()| file);
        let mut file = chunks.try_fold(file.into(), write).await?;
        file.flush().await?;
        file.sync_data().await?;
        temporary.persist(self.path(id))?;
        fs::File::open(&self.0).await?.sync_all().await
    }

    pub async fn open(&self, id: &LabId) -> io::Result<fs::File> {
        fs::File::open(self.path(id)).await
    }

    pub async fn forget(&self, id: &LabId) {
        // Most labs have none.
        let _ = fs::remove_file(self.path(id)).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    #[tokio::test]
    async fn a_restart_keeps_what_was_staged_and_removes_what_was_half_written() {
        let state = tempfile::tempdir().unwrap();
        let (staging, whole, half) = (Staging::new(state.path()), LabId::random(), LabId::random());
        let files = || staging.0.read_dir().unwrap().count();
        staging.put(&whole, stream::iter([Ok(b"work".to_vec())])).await.unwrap();
        let restart = stream::once(async {
            assert_eq!(files(), 2);
            Staging::new(state.path());
            assert_eq!(files(), 1);
            Err(io::ErrorKind::Interrupted.into())
        });
        staging.put(&half, restart).await.unwrap_err();
        staging.open(&whole).await.unwrap();
    }
}
