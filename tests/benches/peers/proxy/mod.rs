//! `egress-proxy` beside Squid, in a network namespace that has no link to the machine's.
//!
//! Squid runs with one worker and with one a core. Each figure is beside the better of the two.

#![allow(clippy::unwrap_used)]

mod load;

use std::time::{Duration, Instant};

use rootnode_proto::ports;
use rootnode_tests::{
    bench::median,
    proxy_world::{ANN, NameServer, Proxy, Squid, seal},
    usage,
};

use self::load::Load;
use crate::report::Row;

const ROUNDS: usize = 5;
const OPENING: Duration = Duration::from_millis(1500);
const DOWNLOADING: Duration = Duration::from_secs(1);
const HELD_TUNNELS: usize = 200;
const SQUID_PORTS: [u16; 2] = [3128, 3129];
const ALLOWLIST: &str = concat!(
    include_str!("../../../../egress-proxy/allowlist.conf"),
    "http_access allow registries\nhttp_access deny all\n"
);

/// Tunnels a second and a CPU-second, MB a second and a CPU-second, and resident MB.
type Figures = [f64; 5];

/// Works on a thread of its own, so that the caller's stays in its network namespace.
pub fn compare() -> Vec<Row> {
    let measuring = std::thread::spawn(|| {
        seal();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(measure())
    });
    measuring.join().expect("measuring the proxies")
}

async fn measure() -> Vec<Row> {
    let load = Load::start().await;
    let _dns = NameServer::start().await;
    let workers = std::thread::available_parallelism().unwrap().get().max(2);
    let proxy = Proxy::start(ALLOWLIST, &[]).await;
    proxy.set_labs([ANN.listed(&[])]).await.unwrap();
    let single = Squid::start(SQUID_PORTS[0], 1, ALLOWLIST).await;
    let several = Squid::start(SQUID_PORTS[1], workers, ALLOWLIST).await;

    let mut contenders = [
        (ports::PROXY.listening, proxy.pid(), Vec::new()),
        (SQUID_PORTS[0], single.pid(), Vec::new()),
        (SQUID_PORTS[1], several.pid(), Vec::new()),
    ];
    let mut direct = Vec::new();
    for _ in 0..ROUNDS {
        for (port, pid, rounds) in &mut contenders {
            rounds.push(round(&load, *port, *pid).await);
        }
        direct.push(load.open_tunnels(None, OPENING).await / OPENING.as_secs_f64());
    }
    let row = |work, figure: usize, unit, better: fn(f64, f64) -> f64| {
        let [ours, single, several] =
            contenders.each_ref().map(|(.., rounds)| median(rounds.iter().map(|r| r[figure])));
        Row::new(work, ours, unit).beside("Squid", better(single, several))
    };
    vec![
        row("Proxy: new tunnels", 0, "/s", f64::max)
            .beside("no proxy", median(direct))
            .at_least(2.0),
        row("Proxy: new tunnels for each CPU-second", 1, "", f64::max),
        row("Proxy: download", 2, " MB/s", f64::max),
        row("Proxy: bytes for each CPU-second", 3, " MB", f64::max).at_least(2.0),
        row("Proxy: memory with 200 tunnels", 4, " MB", f64::min),
    ]
}

async fn round(load: &Load, port: u16, pid: u32) -> Figures {
    let (tunnels_a_second, tunnels_a_cpu_second) =
        rates(pid, load.open_tunnels(Some(port), OPENING)).await;
    let (mb_a_second, mb_a_cpu_second) = rates(pid, load.download_mb(port, DOWNLOADING)).await;
    let _held = load.hold(port, HELD_TUNNELS).await;
    [tunnels_a_second, tunnels_a_cpu_second, mb_a_second, mb_a_cpu_second, usage::resident_mb(pid)]
}

/// What `work` gets done in a second of the clock, and in a second of the proxy's CPU time.
async fn rates(pid: u32, work: impl Future<Output = f64>) -> (f64, f64) {
    let (cpu, start) = (usage::cpu_seconds(pid), Instant::now());
    let done = work.await;
    (done / start.elapsed().as_secs_f64(), done / (usage::cpu_seconds(pid) - cpu))
}
