//! Writes a file that only its owner can read, whole or not at all.

use std::{fs, io::Read, path::Path};

use anyhow::Context;
use tempfile::NamedTempFile;

use crate::exit::Exit;

/// Fails as [`write`] would, and leaves nothing behind.
pub fn check(path: &Path) -> anyhow::Result<()> {
    beside(path).map(drop)
}

pub fn write(path: &Path, mut content: impl Read) -> anyhow::Result<u64> {
    let mut file = beside(path)?;
    let finish = || {
        let bytes = std::io::copy(&mut content, &mut file)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        anyhow::Ok(bytes)
    };
    finish().with_context(|| format!("writing {}", path.display()))
}

/// A temporary file, which has mode 0600.
fn beside(path: &Path) -> anyhow::Result<NamedTempFile> {
    let refuse =
        |why: &str| Exit::BadInput.because(format!("Cannot write {}: {why}.", path.display()));
    // The rename would replace a device or a link, and not write to it.
    let special = fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file());
    if special || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(refuse("it is not a regular file"));
    }
    let dir = path.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
    NamedTempFile::new_in(dir).map_err(|error| refuse(&error.kind().to_string()))
}
