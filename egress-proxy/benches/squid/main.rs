//! `egress-proxy` beside Squid, in a network namespace that has no link to the machine's.
//!
//! Run as root: `cargo bench -p egress-proxy`. Squid runs with one worker and with one a core, and
//! each ratio is against whichever does better. Rounds are interleaved, and medians are shown.

#![allow(clippy::unwrap_used)]

mod load;
mod usage;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/proxy/world/mod.rs"]
mod world;

use std::time::{Duration, Instant};

use rootnode_proto::ports;

use crate::{
    load::Load,
    world::{ANN, NameServer, Proxy, Squid},
};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(2);
const HELD_TUNNELS: usize = 200;
const ALLOWLIST: &str = concat!(
    include_str!("../../allowlist.conf"),
    "http_access allow registries\nhttp_access deny all\n"
);

/// Each figure's name, and whether more is better.
const FIGURES: [(&str, bool); 6] = [
    ("new tunnels a second", true),
    ("new tunnels a CPU-second", true),
    ("MB a second", true),
    ("MB a CPU-second", true),
    ("MB resident, idle", false),
    ("MB resident, 200 tunnels", false),
];

struct Contender {
    name: String,
    port: u16,
    pid: u32,
    rounds: Vec<[f64; FIGURES.len()]>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    world::seal();
    let load = Load::start().await;
    let _dns = NameServer::start().await;
    let cores = std::thread::available_parallelism().unwrap().get().max(2);
    let proxy = Proxy::start(ALLOWLIST, &[]).await;
    proxy.set_labs([ANN.listed(&[])]).await.unwrap();
    let single = Squid::start(3128, 1, ALLOWLIST).await;
    let several = Squid::start(3129, cores, ALLOWLIST).await;

    let mut contenders = [
        ("egress-proxy".into(), ports::PROXY.listening, proxy.pid()),
        ("Squid".into(), 3128, single.pid()),
        (format!("Squid, {cores} workers"), 3129, several.pid()),
    ]
    .map(|(name, port, pid)| Contender { name, port, pid, rounds: Vec::new() });
    for _ in 0..ROUNDS {
        for contender in &mut contenders {
            let figures = round(&load, contender.port, contender.pid).await;
            contender.rounds.push(figures);
        }
    }
    report(&contenders);
    let direct = load.open_tunnels(None, ROUND).await / ROUND.as_secs_f64();
    println!("\nWith no proxy, the load generator opens {direct:.0} connections a second.");
}

async fn round(load: &Load, port: u16, pid: u32) -> [f64; FIGURES.len()] {
    let idle = usage::resident_mb(pid);
    let (tunnels, tunnels_by_cpu) = rates(pid, load.open_tunnels(Some(port), ROUND)).await;
    let (mb, mb_by_cpu) = rates(pid, load.download_mb(port, ROUND)).await;
    let _held = load.hold(port, HELD_TUNNELS).await;
    [tunnels, tunnels_by_cpu, mb, mb_by_cpu, idle, usage::resident_mb(pid)]
}

/// What `work` gets done in a second of the clock, and in a second of the proxy's CPU time.
async fn rates(pid: u32, work: impl Future<Output = f64>) -> (f64, f64) {
    let (cpu, start) = (usage::cpu_seconds(pid), Instant::now());
    let done = work.await;
    (done / start.elapsed().as_secs_f64(), done / (usage::cpu_seconds(pid) - cpu))
}

fn report(contenders: &[Contender; 3]) {
    let [a, b, c] = contenders.each_ref().map(|contender| &contender.name);
    println!("{:26}{a:>18}{b:>18}{c:>18}{:>8}", "", "ratio");
    for (figure, (name, more_is_better)) in FIGURES.into_iter().enumerate() {
        let [ours, single, several] = contenders.each_ref().map(|contender| {
            let mut values: Vec<_> = contender.rounds.iter().map(|round| round[figure]).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        });
        let ratio = ours / if more_is_better { single.max(several) } else { single.min(several) };
        println!("{name:26}{ours:18.1}{single:18.1}{several:18.1}{ratio:8.2}");
    }
}
