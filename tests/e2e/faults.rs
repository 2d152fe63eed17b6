//! Faults at the agent's two seams: a socket that stands between it and Docker, and an `nft` that
//! stands first on its PATH. The shipped programs know nothing of either.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::Shutdown,
    os::unix::{
        fs::{PermissionsExt, symlink},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
};

use rootnode_tests::{
    wait::{poll, until},
    world::World,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// An error, and the step is not carried out.
    FailBefore,
    /// The step is carried out, and then answered with an error.
    FailAfter,
    /// No answer until released. Then the step is carried out, even if its caller has gone.
    HoldBefore,
    /// The step is carried out, with no answer until released.
    HoldAfter,
}

pub const INSPECT: &str = "GET */containers/rootnode-lab-*";
/// The step that loads the firewall. Any other step is a Docker request such as `POST */start`.
pub const NFT: &str = "nft";

const NFT_SHIM: &str = r#"#!/bin/sh
dir=$(dirname "$0")
PATH=${PATH#*:}
if [ "$1" = --json ] && [ -d "$dir/broken" ] && [ ! -e "$dir/broken/released" ]; then
  touch "$dir/broken/fired"; echo "Error: injected" >&2; exit 1
fi
[ "$1" = --json ] && mv "$dir/armed" "$dir/taken" 2>/dev/null || exec nft "$@"
read -r fault dir <"$dir/taken"
hold() { touch "$dir/fired"; until [ -e "$dir/released" ]; do sleep 0.05; done; }
case $fault in
  FailBefore) touch "$dir/fired"; echo "Error: injected" >&2; exit 1 ;;
  FailAfter) nft "$@"; touch "$dir/fired"; echo "Error: injected" >&2; exit 1 ;;
  HoldBefore) hold; exec nft "$@" ;;
  HoldAfter) nft "$@"; hold ;;
esac
"#;

pub struct Seams {
    dir: PathBuf,
    docker_fault: Arc<Mutex<Option<DockerFault>>>,
}

#[derive(Clone)]
struct DockerFault {
    step: String,
    fault: Fault,
    flags: PathBuf,
    /// Every matching request meets it until it is released, and not just the next.
    lasting: bool,
}

/// Restarts the agent behind the seams.
pub fn interpose(world: &World) -> Seams {
    let host = world.host();
    let seams = Seams { dir: host.file("seams"), docker_fault: Arc::default() };
    fs::create_dir(&seams.dir).unwrap();
    fs::write(seams.dir.join("nft.txt"), NFT_SHIM).unwrap();
    // Copied by another process: a script that we had open while a sibling test forked is "busy".
    host.machine.sh(&format!("cd {}; cp nft.txt nft", seams.dir.display()));
    fs::set_permissions(seams.dir.join("nft"), fs::Permissions::from_mode(0o755)).unwrap();

    let socket = seams.dir.join("docker.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let (real, armed) = (host.file("docker.sock"), seams.docker_fault.clone());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (real, armed) = (real.clone(), armed.clone());
            thread::spawn(move || relay(client, &real, &armed));
        }
    });
    host.reconfigure_agent(&[
        ("DOCKER_HOST", &format!("unix://{}", socket.display())),
        ("PATH", &format!("{}:{}", seams.dir.display(), std::env::var("PATH").unwrap())),
    ]);
    world.api.wait_until_healthy();
    seams
}

impl Seams {
    /// Makes the next matching step meet the fault, once.
    pub fn arm(&self, step: &str, fault: Fault) -> Armed {
        let flags = tempfile::tempdir_in(&self.dir).unwrap().keep();
        if step == NFT {
            fs::write(flags.join("order"), format!("{fault:?} {}\n", flags.display())).unwrap();
            fs::rename(flags.join("order"), self.dir.join("armed")).unwrap();
        } else {
            *self.docker_fault.lock().unwrap() = Some(DockerFault {
                step: step.into(),
                fault,
                flags: flags.clone(),
                lasting: false,
            });
        }
        Armed(flags)
    }

    /// Makes every matching step meet the fault, until it is released. The firewall can only fail.
    pub fn arm_lasting(&self, step: &str, fault: Fault) -> Armed {
        let flags = tempfile::tempdir_in(&self.dir).unwrap().keep();
        if step == NFT {
            assert_eq!(fault, Fault::FailBefore);
            let _ = fs::remove_file(self.dir.join("broken"));
            symlink(&flags, self.dir.join("broken")).unwrap();
            return Armed(flags);
        }
        let lasting = DockerFault { step: step.into(), fault, flags: flags.clone(), lasting: true };
        *self.docker_fault.lock().unwrap() = Some(lasting);
        Armed(flags)
    }
}

/// The directory where one fault's progress is flagged.
pub struct Armed(PathBuf);

impl Armed {
    #[track_caller]
    pub fn wait_until_fired(&self) {
        until("the fault to fire", || self.0.join("fired").exists(), |fired| *fired);
    }

    /// Lets a held step go on.
    pub fn release(&self) {
        fs::write(self.0.join("released"), "").unwrap();
    }

    /// Waits until Docker has answered a request that was held before it.
    #[track_caller]
    pub fn wait_until_landed(&self) {
        until("the held call to land", || self.0.join("landed").exists(), |landed| *landed);
    }
}

fn matches(step: &str, request_line: &str) -> bool {
    let (method, pattern) = step.split_once(" *").unwrap();
    let path = request_line.split([' ', '?']).nth(1).unwrap_or_default();
    let (wanted, open_ended) =
        pattern.strip_suffix('*').map_or((pattern, false), |start| (start, true));
    request_line.starts_with(method)
        && if open_ended { path.contains(wanted) } else { path.ends_with(wanted) }
}

/// bollard sends one request on each connection.
fn relay(
    mut client: UnixStream,
    real: &Path,
    armed: &Mutex<Option<DockerFault>>,
) -> io::Result<()> {
    let mut request = BufReader::new(client.try_clone()?);
    let mut line = String::new();
    request.read_line(&mut line)?;
    let met = {
        let mut armed = armed.lock().unwrap();
        armed.take_if(|armed| armed.lasting && armed.flags.join("released").exists());
        let met = armed.clone().filter(|armed| matches(&armed.step, &line));
        armed.take_if(|armed| met.is_some() && !armed.lasting);
        met
    };
    let (fault, dir) = met.map(|met| (Some(met.fault), met.flags)).unwrap_or_default();
    let fire = || fs::write(dir.join("fired"), "");
    let hold = || fire().and_then(|()| poll(|| fs::metadata(dir.join("released"))).map(drop));
    let fail = |mut client: UnixStream| {
        let body = r#"{"message":"injected"}"#;
        fire()?;
        write!(client, "HTTP/1.1 500 Injected\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    };
    match fault {
        Some(Fault::FailBefore) => {
            return fail(client).and_then(|()| io::copy(&mut request, &mut io::sink()).map(drop));
        }
        Some(Fault::HoldBefore) => hold()?,
        _ => {}
    }

    let mut docker = UnixStream::connect(real)?;
    docker.write_all(line.as_bytes())?;
    let mut upstream = docker.try_clone()?;
    thread::spawn(move || {
        let _ = io::copy(&mut request, &mut upstream);
        // Docker cancels a request whose caller hangs up, and a held one must land all the same.
        if fault.is_none() {
            let _ = upstream.shutdown(Shutdown::Both);
        }
    });
    let mut answer = BufReader::new(&docker);
    answer.fill_buf()?;
    match fault {
        Some(Fault::FailAfter) => return fail(client),
        Some(Fault::HoldAfter) => hold()?,
        Some(Fault::HoldBefore) => fs::write(dir.join("landed"), "")?,
        _ => {}
    }
    let _ = io::copy(&mut answer, &mut client);
    client.shutdown(Shutdown::Both)
}
