//! Builds the stand-in lab image from this machine's files, so that no registry is needed.

use std::{collections::BTreeMap, io, path::Path};

use tar::{Builder, EntryType, Header};

use crate::command::{build_dir, command, feed, run};

pub const NAME: &str = "rootnode-standin:latest";

/// A root file system with busybox, the stand-in's server, and `programs` with their libraries.
pub fn root_files(programs: &[&str]) -> anyhow::Result<Vec<u8>> {
    let mut tar = Builder::new(Vec::new());
    // Docker does not import sparse entries.
    tar.sparse(false);
    let header = |kind, mode| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(0);
        header
    };
    for (dir, mode) in [("data", 0o755), ("root", 0o700), ("tmp", 0o1777)] {
        tar.append_data(&mut header(EntryType::Directory, mode), dir, io::empty())?;
    }
    let server = build_dir().join("standin-lab");
    let mut libraries = BTreeMap::new();
    for program in programs.iter().map(Path::new).chain([Path::new("/bin/busybox"), &server]) {
        tar.append_path_with_name(
            program,
            Path::new("bin").join(program.file_name().unwrap_or_default()),
        )?;
        // It fails for a static program, which needs nothing.
        let listed = run(&mut command("ldd", [program])).unwrap_or_default();
        for library in listed.split_whitespace().filter(|word| word.starts_with('/')) {
            // A program from conda-forge looks for its own libraries in `../lib`.
            let place = match library.rsplit_once("./") {
                Some((_, rest)) => format!("lib/{}", rest.trim_start_matches("lib/")),
                None => library[1..].to_owned(),
            };
            libraries.insert(place, library.to_owned());
        }
    }
    for (place, library) in libraries {
        tar.append_path_with_name(library, place)?;
    }
    for applet in
        run(&mut command("/bin/busybox", ["--list"]))?.lines().filter(|name| *name != "busybox")
    {
        tar.append_link(
            &mut header(EntryType::Symlink, 0o777),
            format!("bin/{applet}"),
            "busybox",
        )?;
    }
    Ok(tar.into_inner()?)
}

/// `changes` are further Dockerfile lines.
pub fn import(docker_host: &str, name: &str, files: &[u8], changes: &[&str]) -> anyhow::Result<()> {
    let mut docker = command("docker", ["-H", docker_host, "import"]);
    for change in [r#"CMD ["/bin/standin-lab"]"#, "ENV PATH=/bin"].iter().chain(changes) {
        docker.args(["--change", change]);
    }
    feed(docker.args(["-", name]), files).map(drop)
}
