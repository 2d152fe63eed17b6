//! Kept work on its way into a lab. The platform stages the archive first and then states the
//! generation that restores it, so a restart in between loses nothing.

use std::{
    io,
    path::{Path, PathBuf},
};

use futures::{Stream, TryStreamExt};
use rootnode_proto::LabId;
use tokio::{fs, io::AsyncWriteExt};

pub struct Staging(PathBuf);

impl Staging {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("work"))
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
        let (file, temporary) = tempfile::NamedTempFile::new_in(&self.0)?.into_parts();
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
