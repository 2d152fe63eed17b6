//! Checks a student's kept work, and writes it out again as one plain tar.
//!
//! The bytes come from a student, through a host that they may own, and will be unpacked as root
//! into a lab on another. Nothing is unpacked here. Headers are written anew, so that no extension
//! can mean one thing to this check and another to Docker.

use std::{
    collections::HashMap,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use tar::{Archive, Builder, Entry, EntryType, Header};

/// Linux's own limit, and far deeper than real work goes.
const MAX_PATH_BYTES: usize = 4096;

/// `parts` holds Docker's tar of each of `kept`, with names that start at that path's last part.
pub fn repack(kept: &[String], parts: &[Vec<u8>]) -> anyhow::Result<Vec<u8>> {
    let roots: Vec<_> = kept.iter().map(|path| Path::new(path.trim_start_matches('/'))).collect();
    let mut packer = Packer { out: Builder::new(Vec::new()), seen: HashMap::new(), roots: &roots };
    for (root, part) in roots.iter().zip(parts) {
        for entry in Archive::new(part.as_slice()).entries()? {
            let mut entry = entry?;
            let path = root.with_file_name("").join(entry.path()?);
            packer.add(root, &path, &mut entry).with_context(|| {
                rootnode_platform::text::clean(&format!("/{}", path.display()), 200)
            })?;
        }
    }
    Ok(packer.out.into_inner()?)
}

struct Packer<'a> {
    out: Builder<Vec<u8>>,
    seen: HashMap<PathBuf, EntryType>,
    roots: &'a [&'a Path],
}

impl Packer<'_> {
    fn add(&mut self, root: &Path, path: &Path, entry: &mut Entry<&[u8]>) -> anyhow::Result<()> {
        ensure!(path.as_os_str().len() <= MAX_PATH_BYTES, "the path is too long");
        let plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(plain && path.starts_with(root), "it is outside the kept paths");
        // So nothing is ever written through a link.
        let parent = path.parent().unwrap_or(path);
        let in_directory = self.seen.get(parent) == Some(&EntryType::Directory);
        ensure!(path == root || in_directory, "it is not in a directory of the archive");

        let (old, mut header) = (entry.header(), Header::new_gnu());
        let kind = old.entry_type();
        ensure!(self.seen.insert(path.into(), kind).is_none(), "it appears twice");
        header.set_entry_type(kind);
        header.set_mode(old.mode()? & 0o7777);
        header.set_uid(old.uid()?);
        header.set_gid(old.gid()?);
        header.set_mtime(old.mtime().unwrap_or_default());
        header.set_size(0);
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Regular => {
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                ensure!(content.len() as u64 == entry.size(), "it is cut short");
                header.set_size(entry.size());
                self.out.append_data(&mut header, path, content.as_slice())?;
            }
            EntryType::Directory | EntryType::Fifo => {
                self.out.append_data(&mut header, path, io::empty())?;
            }
            EntryType::Symlink => {
                let lands = follow(parent, &target);
                let kept = |lands: PathBuf| self.roots.iter().any(|root| lands.starts_with(root));
                ensure!(
                    path != root && lands.is_some_and(kept),
                    "the link leads out of the kept paths"
                );
                self.out.append_link(&mut header, path, target)?;
            }
            EntryType::Link => {
                // A second name for a symbolic link would point somewhere else.
                let target = root.with_file_name("").join(target);
                let to_file = self.seen.get(&target) == Some(&EntryType::Regular);
                ensure!(to_file, "the hard link is not to a kept file");
                self.out.append_link(&mut header, path, target)?;
            }
            EntryType::Char | EntryType::Block => bail!("it is a device"),
            _ => bail!("it is not a file, directory or link"),
        }
        Ok(())
    }
}

/// Where a link in `dir` leads. `None` for a `..` after a name, which may itself be a link.
fn follow(dir: &Path, target: &Path) -> Option<PathBuf> {
    let (mut place, mut descending) = (dir.to_owned(), false);
    for part in target.components() {
        match part {
            Component::RootDir => place.clear(),
            Component::CurDir => {}
            Component::ParentDir if !descending => _ = place.pop(),
            Component::Normal(name) => {
                descending = true;
                place.push(name);
            }
            _ => return None,
        }
    }
    Some(place)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use tar::EntryType::{Char, Directory, GNUSparse, Link, Regular, Symlink};

    use super::*;

    /// Written byte by byte, since the builder refuses hostile names.
    fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut tar = Builder::new(Vec::new());
        for (kind, path, target) in [(Directory, "work/", "")].iter().chain(entries) {
            let mut header = Header::new_gnu();
            let content = if *kind == Regular { "text" } else { "" };
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_mode(0o640);
            header.set_uid(1000);
            header.set_gid(0);
            header.set_cksum();
            tar.append(&header, content.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn names(part: Vec<u8>) -> anyhow::Result<Vec<String>> {
        let packed = repack(&["/home/work".into(), "/absent".into()], &[part, Vec::new()])?;
        let name = |entry: io::Result<Entry<_>>| Ok(entry?.path()?.display().to_string());
        Archive::new(packed.as_slice()).entries()?.map(name).collect()
    }

    #[test]
    fn files_and_links_within_the_kept_paths_get_paths_from_the_root() {
        let part = tar(&[
            (Regular, "work/a", ""),
            (Directory, "work/d/", ""),
            (Symlink, "work/d/up", "../a"),
            (Symlink, "work/absolute", "/home/work/d"),
            (Link, "work/b", "work/a"),
        ]);
        let expected =
            ["", "a", "d/", "d/up", "absolute", "b"].map(|name| format!("home/work/{name}"));
        assert_eq!(names(part).unwrap(), expected);
    }

    #[test]
    fn whatever_could_leave_the_kept_paths_is_refused() {
        for (entries, why) in [
            (&[(Regular, "work/../../etc/passwd", "")][..], "outside"),
            (&[(Regular, "/etc/passwd", "")], "outside"),
            (&[(Regular, "workshop", "")], "outside"),
            (&[(Char, "work/mem", "")], "device"),
            (&[(Symlink, "work/l", "/etc")], "leads out"),
            (&[(Symlink, "work/l", "..")], "leads out"),
            (&[(Symlink, "work/here", "."), (Symlink, "work/l", "here/../x")], "leads out"),
            (&[(Symlink, "work/l", "."), (Regular, "work/l/x", "")], "not in a directory"),
            (&[(Symlink, "work/l", "a"), (Regular, "work/l", "")], "twice"),
            (&[(Link, "work/l", "../etc/shadow")], "hard link"),
            (&[(Symlink, "work/s", "a"), (Link, "work/l", "work/s")], "hard link"),
            (&[(GNUSparse, "work/hole", "")], ""),
        ] {
            let error = format!("{:#}", names(tar(entries)).unwrap_err());
            assert!(error.contains(why), "{entries:?}: {error}");
        }
        assert!(names(tar(&[(Regular, "work/a", "")])[..1026].to_vec()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn no_name_that_is_accepted_lies_outside(
            entries in prop::collection::vec(
                (prop::sample::select(vec![Regular, Directory, Symlink, Link]), "/?work(/(a|b|\\.|\\.\\.)){0,3}", "/?(a|work|\\.\\.)(/(a|\\.\\.)){0,2}"),
                0..4,
            ),
        ) {
            let entries: Vec<_> = entries.iter().map(|(kind, path, to)| (*kind, path.as_str(), to.as_str())).collect();
            for name in names(tar(&entries)).unwrap_or_default() {
                prop_assert!(name.starts_with("home/work") && !name.contains(".."), "{name}");
            }
        }
    }
}
