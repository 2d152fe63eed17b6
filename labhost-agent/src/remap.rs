//! The user ids of a Docker that remaps users, and how to hide them from students.
//!
//! Docker adds its offset to the owners of what it unpacks, be it an image or kept work, and does
//! not take it off what it packs.

use std::{
    fs,
    io::{self, BufWriter, Read, Write},
    ops::Range,
    path::Path,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use nix::{
    fcntl::AtFlags,
    sys::stat::{FchmodatFlags, Mode, SFlag, fchmodat},
    unistd::fchownat,
};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use crate::tree;

/// What `useradd` gives each user.
const USUAL_COUNT: u32 = 65536;
const NOBODY: u32 = 65534;
const BUFFER_BYTES: usize = 64 * 1024;

/// The host's ids that stand for a lab's, from 0 up.
#[derive(Clone)]
pub struct Remap {
    users: Range<u32>,
    groups: Range<u32>,
}

/// A user and a group.
type Owner = [u32; 2];

impl Remap {
    /// Docker names its data root after the lab's root, as in `100000.100000`. `None` if that is the
    /// host's root.
    pub fn of_data_root(dir: &Path) -> Option<Self> {
        let range = |first: &str, file| {
            let listed = fs::read_to_string(file).unwrap_or_default();
            let count = |line: &str| line.split_once(&format!(":{first}:"))?.1.trim().parse().ok();
            let count = listed.lines().find_map(count).unwrap_or(USUAL_COUNT);
            let first = first.parse::<u32>().ok().filter(|first| *first > 0)?;
            Some(first..first.checked_add(count)?)
        };
        let (user, group) = dir.file_name()?.to_str()?.split_once('.')?;
        Some(Self { users: range(user, "/etc/subuid")?, groups: range(group, "/etc/subgid")? })
    }

    pub fn root_user(&self) -> u32 {
        self.users.start
    }

    fn each(&self, [user, group]: Owner, map: impl Fn(u32, &Range<u32>) -> u32) -> Owner {
        [map(user, &self.users), map(group, &self.groups)]
    }

    /// An id outside the range is a privileged lab's, which has the host's ids.
    fn as_the_lab_sees(&self, owner: Owner) -> Owner {
        self.each(owner, |id, range| if range.contains(&id) { id - range.start } else { id })
    }

    /// A tar that Docker packed, with the lab's own ids.
    pub fn export(self, tar: impl Chunks) -> impl Chunks {
        rewrite(tar, move |owner| self.as_the_lab_sees(owner))
    }

    /// A tar for Docker to unpack, which refuses all of it over one id that it cannot map.
    pub fn import(self, tar: impl Chunks) -> impl Chunks {
        let fit = |id, range: &Range<u32>| if (id as usize) < range.len() { id } else { NOBODY };
        rewrite(tar, move |owner| self.each(owner, fit))
    }

    /// Takes the offset off the files of a privileged lab. That has no user namespace, so to it
    /// `sudo` and `mount` would be set-user-id to a stranger, and no home would be its user's.
    ///
    /// A new owner costs a copy of the file. So root's plain files in `/usr` and `/opt`, which are
    /// most of an image and whose owner no program minds, stay as they are.
    pub fn undo(&self, root: &Path) -> io::Result<()> {
        tree::walk(root, |entry| {
            let (found, mode) = ([entry.stat.st_uid, entry.stat.st_gid], entry.stat.st_mode);
            let (owner, mode) = (self.as_the_lab_sees(found), Mode::from_bits_truncate(mode));
            let set_id = mode.intersects(Mode::S_ISUID | Mode::S_ISGID);
            let plain = entry.is(SFlag::S_IFREG) && !set_id && mode.contains(Mode::S_IROTH);
            let bulk = entry.top.is_some_and(|top| [c"usr", c"opt"].contains(&top));
            if owner == found || plain && bulk && owner == [0, 0] {
                return Ok(());
            }
            let (user, group) = (Some(owner[0].into()), Some(owner[1].into()));
            fchownat(entry.parent, entry.name, user, group, AtFlags::AT_SYMLINK_NOFOLLOW)?;
            if set_id {
                // A new owner clears those bits. No link has them.
                fchmodat(entry.parent, entry.name, mode, FchmodatFlags::FollowSymlink)?;
            }
            Ok(())
        })
    }
}

pub trait Chunks: Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static {}

impl<T: Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static> Chunks for T {}

fn rewrite(tar: impl Chunks, map: impl Fn(Owner) -> Owner + Send + 'static) -> impl Chunks {
    let (reader, writer) = tokio::io::duplex(BUFFER_BYTES);
    let source = SyncIoBridge::new(StreamReader::new(tar));
    let sink = BufWriter::with_capacity(BUFFER_BYTES, SyncIoBridge::new(writer));
    let copied = tokio::task::spawn_blocking(move || copy_entries(source, sink, map));
    let failure = stream::once(copied)
        .filter_map(async |copied| copied.map_err(io::Error::other).flatten().err().map(Err));
    ReaderStream::with_capacity(reader, BUFFER_BYTES).chain(failure).boxed()
}

fn copy_entries(
    source: impl Read,
    sink: impl Write,
    map: impl Fn(Owner) -> Owner,
) -> io::Result<()> {
    let (mut archive, mut out) = (tar::Archive::new(source), tar::Builder::new(sink));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (old, mut header) = (entry.header(), tar::Header::new_gnu());
        let [user, group] = map([old.uid()?, old.gid()?].map(|id| id.try_into().unwrap_or(NOBODY)));
        header.set_uid(user.into());
        header.set_gid(group.into());
        header.set_entry_type(old.entry_type());
        header.set_mode(old.mode()?);
        header.set_mtime(old.mtime().unwrap_or_default());
        header.set_size(entry.size());
        let path = entry.path()?.into_owned();
        match entry.link_name()?.map(|target| target.into_owned()) {
            Some(target) => out.append_link(&mut header, path, target)?,
            None => out.append_data(&mut header, path, &mut entry)?,
        }
    }
    out.into_inner()?.flush()
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    const REMAP: Remap = Remap { users: 100_000..165_536, groups: 3_000_000..3_065_536 };

    fn tar(owners: &[Owner]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (number, [user, group]) in owners.iter().enumerate() {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(tar::EntryType::Regular);
            header.set_mode(0o4750);
            header.set_mtime(7);
            header.set_uid((*user).into());
            header.set_gid((*group).into());
            header.set_size(4);
            let path = format!("data/{}/{number}", "long".repeat(60));
            tar.append_data(&mut header.clone(), &path, &b"work"[..]).unwrap();
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_size(0);
            tar.append_link(&mut header, format!("data/{number}"), format!("../{path}")).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn chunks(tar: Vec<u8>) -> impl Chunks {
        stream::iter([Ok(tar.into())])
    }

    async fn whole(chunks: impl Chunks) -> io::Result<Vec<u8>> {
        chunks.map_ok(Vec::from).try_concat().await
    }

    #[tokio::test]
    async fn an_archive_changes_in_nothing_but_its_owners() {
        let packed = tar(&[[100_000, 3_000_000], [101_000, 3_000_050], [1000, 0]]);
        let exported = whole(REMAP.export(chunks(packed.clone()))).await.unwrap();
        assert_eq!(exported, tar(&[[0, 0], [1000, 50], [1000, 0]]));
        let imported = whole(REMAP.import(chunks(tar(&[[65_535, 65_536], [0, 7]])))).await.unwrap();
        assert_eq!(imported, tar(&[[65_535, NOBODY], [0, 7]]));
        whole(REMAP.export(chunks(packed[..700].into()))).await.unwrap_err();
    }

    #[test]
    fn a_range_that_starts_at_the_hosts_root_is_no_remapping() {
        let remaps = |dir: &str| Remap::of_data_root(dir.as_ref()).map(|remap| remap.root_user());
        assert_eq!(remaps("/var/lib/docker/231072.231072"), Some(231_072));
        assert_eq!(["/var/lib/docker/0.0", "/var/lib/docker"].map(remaps), [None; 2]);
    }
}
