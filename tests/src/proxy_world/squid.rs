//! Real Squid, as a yardstick and as a parent proxy.

use std::{
    fs::{self, File},
    process::{Child, Command},
};

use tempfile::TempDir;
use tokio::net::TcpStream;

use super::{NameServer, until};

/// No cache, log, helper or bookkeeping: all that Squid's documentation offers to spare it work.
const LEAN: &str = "
cache deny all
cache_mem 0 MB
memory_cache_shared off
access_log none
cache_log /dev/null
pid_filename none
netdb_filename none
pinger_enable off
client_db off
digest_generation off
visible_hostname squid
max_filedescriptors 4096
";

/// Private mounts keep its shared memory and sockets from every other Squid's. The shell stays as
/// the first process of the PID namespace, so that its death takes all the workers along.
const LAUNCH: &str = "mount -t tmpfs none /dev/shm && mount -t tmpfs none /run \
                      && mkdir -m 777 /run/squid && squid \"$1\" -d 1 -f \"$2\"; exit";

pub struct Squid {
    process: Child,
    _dir: TempDir,
}

impl Squid {
    pub async fn start(port: u16, workers: usize, rules: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (config, log) = (dir.path().join("squid.conf"), dir.path().join("log"));
        let dns = NameServer::ADDRESS;
        let own = format!("http_port 0.0.0.0:{port}\nworkers {workers}\ndns_nameservers {dns}");
        fs::write(&config, format!("{own}{LEAN}{rules}\n")).unwrap();
        let process = Command::new("unshare")
            .args(["--mount", "--pid", "--kill-child", "sh", "-c", LAUNCH, "sh"])
            .arg(if workers == 1 { "-N" } else { "--foreground" })
            .arg(&config)
            .stderr(File::create(&log).unwrap())
            .spawn()
            .expect("running `unshare`");
        let mut squid = Self { process, _dir: dir };
        until("Squid", async || {
            let running = squid.process.try_wait().unwrap().is_none();
            assert!(running, "Squid stopped: {}", fs::read_to_string(&log).unwrap());
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        squid
    }

    /// The process that Squid's own descend from.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for Squid {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
