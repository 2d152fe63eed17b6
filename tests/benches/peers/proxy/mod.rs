//! `egress-proxy` beside Squid, in a network namespace that has no link to the machine's.
//!
//! Squid runs with one worker and with one a core. Rounds are interleaved, and figures are medians.

mod load;

use std::time::{Duration, Instant};

use rootnode_proto::ports;
use rootnode_tests::{
    proxy_world::{ANN, NameServer, Proxy, Squid, seal},
    usage,
};

use self::load::Load;

const ROUNDS: usize = 5;
const OPENING: Duration = Duration::from_millis(1500);
const DOWNLOADING: Duration = Duration::from_secs(1);
const HELD_TUNNELS: usize = 200;
const SQUID_PORTS: [u16; 2] = [3128, 3129];
const ALLOWLIST: &str = concat!(
    include_str!("../../../../egress-proxy/allowlist.conf"),
    "http_access allow registries\nhttp_access deny all\n"
);

pub struct Comparison {
    pub ours: Figures,
    pub squid: Figures,
    pub squid_with_workers: Figures,
    pub workers: usize,
    /// The connections a second that the load generator opens straight to its server.
    pub no_proxy: f64,
}

pub struct Figures {
    pub tunnels_a_second: f64,
    pub tunnels_a_cpu_second: f64,
    pub mb_a_second: f64,
    pub mb_a_cpu_second: f64,
    /// With [`HELD_TUNNELS`] open.
    pub resident_mb: f64,
}

/// Works on a thread of its own, so that the caller's stays in its network namespace.
pub fn measure() -> Comparison {
    let measuring = std::thread::spawn(|| {
        seal();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(compare())
    });
    measuring.join().expect("measuring the proxies")
}

async fn compare() -> Comparison {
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
    let [ours, squid, squid_with_workers] = contenders.map(|(_, _, rounds)| medians(&rounds));
    Comparison { ours, squid, squid_with_workers, workers, no_proxy: median(direct) }
}

async fn round(load: &Load, port: u16, pid: u32) -> Figures {
    let (tunnels_a_second, tunnels_a_cpu_second) =
        rates(pid, load.open_tunnels(Some(port), OPENING)).await;
    let (mb_a_second, mb_a_cpu_second) = rates(pid, load.download_mb(port, DOWNLOADING)).await;
    let _held = load.hold(port, HELD_TUNNELS).await;
    let resident_mb = usage::resident_mb(pid);
    Figures { tunnels_a_second, tunnels_a_cpu_second, mb_a_second, mb_a_cpu_second, resident_mb }
}

/// What `work` gets done in a second of the clock, and in a second of the proxy's CPU time.
async fn rates(pid: u32, work: impl Future<Output = f64>) -> (f64, f64) {
    let (cpu, start) = (usage::cpu_seconds(pid), Instant::now());
    let done = work.await;
    (done / start.elapsed().as_secs_f64(), done / (usage::cpu_seconds(pid) - cpu))
}

fn medians(rounds: &[Figures]) -> Figures {
    let of = |figure: fn(&Figures) -> f64| median(rounds.iter().map(figure).collect());
    Figures {
        tunnels_a_second: of(|round| round.tunnels_a_second),
        tunnels_a_cpu_second: of(|round| round.tunnels_a_cpu_second),
        mb_a_second: of(|round| round.mb_a_second),
        mb_a_cpu_second: of(|round| round.mb_a_cpu_second),
        resident_mb: of(|round| round.resident_mb),
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
