//! Walks a lab's files from the host, at any depth, and follows no link.

use std::{
    ffi::{CStr, CString},
    io,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{AtFlags, OFlag},
    sys::stat::{FileStat, Mode, SFlag, fstat, fstatat},
};

const DIRECTORY: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

pub struct Entry<'a> {
    pub parent: BorrowedFd<'a>,
    /// `.` for the root.
    pub name: &'a CStr,
    /// The name of the directory in the root that it lies under, if any.
    pub top: Option<&'a CStr>,
    pub stat: FileStat,
}

impl Entry<'_> {
    pub fn is(&self, kind: SFlag) -> bool {
        self.stat.st_mode & SFlag::S_IFMT.bits() == kind.bits()
    }
}

/// A directory on the way down to the open one.
struct Level {
    name: CString,
    identity: (u64, u64),
    unvisited: Vec<CString>,
}

impl Level {
    fn read(name: CString, dir: &mut Dir) -> nix::Result<Self> {
        let names = dir.iter().map(|entry| Ok(entry?.file_name().to_owned()));
        let mut unvisited = names.collect::<nix::Result<Vec<_>>>()?;
        unvisited.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
        Ok(Self { name, identity: identity(dir)?, unvisited })
    }
}

fn identity(dir: &Dir) -> nix::Result<(u64, u64)> {
    fstat(dir).map(|stat| (stat.st_dev, stat.st_ino))
}

/// Visits `root` and all that is below it. It keeps one directory open and climbs back by `..`, so
/// it fails if a directory moves while it is inside.
pub fn walk(root: &Path, mut visit: impl FnMut(&Entry) -> io::Result<()>) -> io::Result<()> {
    let mut dir = Dir::open(root, DIRECTORY, Mode::empty())?;
    visit(&Entry { parent: dir.as_fd(), name: c".", top: None, stat: fstat(&dir)? })?;
    let mut levels = vec![Level::read(CString::default(), &mut dir)?];
    while let Some(level) = levels.last_mut() {
        let Some(name) = level.unvisited.pop() else {
            levels.pop();
            if let Some(above) = levels.last() {
                dir = Dir::openat(&dir, c"..", DIRECTORY, Mode::empty())?;
                if identity(&dir)? != above.identity {
                    return Err(io::Error::other("a directory moved"));
                }
            }
            continue;
        };
        let stat = match fstatat(&dir, &*name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => continue,
            stat => stat?,
        };
        let top = levels.get(1).map(|level| &*level.name);
        let entry = Entry { parent: dir.as_fd(), name: &name, top, stat };
        visit(&entry)?;
        if entry.is(SFlag::S_IFDIR) {
            dir = Dir::openat(&dir, &*name, DIRECTORY, Mode::empty())?;
            levels.push(Level::read(name, &mut dir)?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use nix::sys::stat::mkdirat;

    use super::*;

    #[test]
    fn a_tree_deeper_than_any_path_is_walked_whole_and_no_link_is_followed() {
        let root = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/", root.path().join("out")).unwrap();
        let (name, mut dir) = ("d".repeat(200), Dir::open(root.path(), DIRECTORY, Mode::empty()));
        for _ in 0..50 {
            let parent = dir.unwrap();
            mkdirat(&parent, "leaf", Mode::S_IRWXU).unwrap();
            mkdirat(&parent, &*name, Mode::S_IRWXU).unwrap();
            dir = Dir::openat(&parent, &*name, DIRECTORY, Mode::empty());
        }
        let mut tops = Vec::new();
        let visit = |entry: &Entry| {
            tops.push(entry.top.map(CStr::count_bytes));
            Ok(())
        };
        walk(root.path(), visit).unwrap();
        tops.sort();
        assert_eq!(tops, [vec![None; 4], vec![Some(200); 98]].concat());
    }
}
