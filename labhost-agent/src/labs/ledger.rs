//! Records on disk: one JSON file a lab, replaced atomically and synced before anyone is told.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use rootnode_proto::LabId;

use super::Record;
use crate::storage::Reserve;

#[derive(Clone)]
pub struct Ledger {
    dir: PathBuf,
    reserve: Reserve,
}

impl Ledger {
    pub fn open(state_dir: &Path) -> anyhow::Result<(Self, Vec<Record>)> {
        let ledger = Self { dir: state_dir.join("labs"), reserve: Reserve::in_dir(state_dir) };
        let records = ledger.read_all().with_context(|| ledger.dir.display().to_string())?;
        Ok((ledger, records))
    }

    fn make_dir(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)
    }

    fn read_all(&self) -> io::Result<Vec<Record>> {
        self.make_dir()?;
        let mut records = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                match serde_json::from_slice(&fs::read(&path)?) {
                    Ok(record) => records.push(record),
                    Err(error) => tracing::warn!(
                        "{} is damaged ({error}); Docker's labels stand in for it",
                        path.display()
                    ),
                }
            }
        }
        Ok(records)
    }

    fn path(&self, id: &LabId) -> PathBuf {
        self.dir.join(format!("{id}.json"))
    }

    fn write_all(&self, records: &[Record]) -> io::Result<()> {
        self.make_dir()?;
        let temporary = self.dir.join("next.tmp");
        for record in records {
            let mut file = File::create(&temporary)?;
            file.write_all(&serde_json::to_vec(record)?)?;
            file.sync_data()?;
            fs::rename(&temporary, self.path(&record.lab_id))?;
        }
        File::open(&self.dir)?.sync_all()
    }

    /// On a full disk it draws on the reserve, since the record may be the one that frees the disk.
    pub async fn write(&self, records: Vec<Record>) -> anyhow::Result<()> {
        let ledger = self.clone();
        let full = |error: &io::Error| error.kind() == io::ErrorKind::StorageFull;
        let write = move || loop {
            match ledger.write_all(&records) {
                Err(error) if full(&error) && ledger.reserve.release() => {}
                written => break written,
            }
        };
        let written = tokio::task::spawn_blocking(write).await?;
        written.with_context(|| format!("writing the ledger in {}", self.dir.display()))
    }

    pub async fn delete(&self, id: &LabId) -> io::Result<()> {
        tokio::fs::remove_file(self.path(id)).await
    }
}
