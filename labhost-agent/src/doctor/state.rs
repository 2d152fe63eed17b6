//! The state directory and the ledger in it. Nothing is written to find out whether it could be.

use std::{io::ErrorKind, os::unix::fs::MetadataExt, path::Path};

use nix::{
    errno::Errno,
    unistd::{AccessFlags, access, geteuid},
};
use rootnode_doctor::{Check, quote};

/// The ledger holds templates' `env` and `files`.
const PRIVATE: u32 = 0o700;

pub fn checks(state_dir: &Path) -> Vec<Check> {
    let Ok(dir) = std::path::absolute(state_dir) else { return Vec::new() };
    directory(&dir).into_iter().chain(ledger(&dir)).collect()
}

fn make(dir: &Path) -> String {
    format!("install -d -m {PRIVATE:o} -o {} {}", geteuid(), quote(dir))
}

fn move_aside(id: &str, path: &Path) -> Check {
    let fix = format!("mv --backup=numbered {0} {0}.old && {1}", quote(path), make(path));
    Check::fail(id, "something that is no directory is in its place", fix)
}

fn directory(dir: &Path) -> Option<Check> {
    const ID: &str = "state-dir";
    Some(match dir.metadata() {
        Ok(found) if !found.is_dir() => move_aside(ID, dir),
        Ok(found) if found.mode() & 0o777 != PRIVATE => {
            let detail = format!("its mode is {:04o}, not {PRIVATE:04o}", found.mode() & 0o777);
            Check::fail(ID, detail, format!("chmod {PRIVATE:o} {}", quote(dir)))
        }
        Ok(_) => Check::pass(ID, format!("a directory of mode {PRIVATE:04o}")),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Check::warn(ID, "it does not exist yet", make(dir))
        }
        Err(_) => return None,
    })
}

fn ledger(state_dir: &Path) -> Option<Check> {
    const ID: &str = "ledger";
    let dir = state_dir.join("labs");
    let nearest = dir.ancestors().find(|path| path.exists())?;
    if !nearest.is_dir() {
        // A file further up is not ours to move.
        let elsewhere = r#"export ROOTNODE_STATE_DIR="${OTHER_DIR:?}""#;
        return match nearest {
            _ if nearest == dir => Some(move_aside(ID, nearest)),
            _ if nearest == state_dir => None,
            _ => Some(Check::fail(ID, "its path leads through a file", elsewhere)),
        };
    }
    let make_both = format!("{} && {}", make(state_dir), make(&dir));
    Some(match access(nearest, AccessFlags::W_OK | AccessFlags::X_OK) {
        Ok(()) if nearest == dir => Check::pass(ID, "it can be written"),
        Ok(()) => Check::warn(ID, "it does not exist yet, and the agent can make it", make_both),
        Err(Errno::EROFS) => {
            let mount = format!("\"$(findmnt -no TARGET --target {})\"", quote(nearest));
            Check::fail(ID, "its file system is read-only", format!("mount -o remount,rw {mount}"))
        }
        Err(_) if nearest.starts_with(state_dir) => {
            Check::fail(ID, "this user cannot write it", make_both)
        }
        Err(_) => Check::fail(ID, "it does not exist, and this user cannot make it", make_both),
    })
}
