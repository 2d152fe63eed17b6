//! The gateway beside configurable-http-proxy and nginx, in interleaved rounds on one lab.
//!
//! The client is on the platform's machine and the other two proxies are on the lab's host, so every
//! path crosses the LAN once. Only the gateway checks a credential or encrypts that hop.

use std::{fs, process::ExitCode, time::Instant};

use rootnode_tests::{
    api::text,
    command::command,
    wait::until_ok,
    world::{GATEWAY_PORT, Visitor, World, converse},
};

const ROUNDS: usize = 5;
const CONNECTIONS: &str = "32";
const ROUND_TRIPS: usize = 2000;
const PATH: &str = "/test/kilobyte";

struct Contender {
    name: &'static str,
    url: String,
    visitor: Visitor,
    /// For each round: requests a second, p99 in ms, and a WebSocket's median round trip in µs.
    rounds: Vec<[f64; 3]>,
}

fn main() -> ExitCode {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    let host = world.host();
    start_rivals(&world, text(&lab["internal_ip"]));
    let contender = |name, ip: &str, port, visitor: Option<Visitor>| Contender {
        name,
        url: format!("http://{ip}:{port}{PATH}"),
        visitor: visitor
            .unwrap_or_else(|| Visitor::new(world.platform.machine.network.clone(), ip, port)),
        rounds: Vec::new(),
    };
    let mut contenders = [
        contender("gateway", "127.0.0.1", GATEWAY_PORT, Some(world.start_gateway(&[]).enter(&lab))),
        contender("configurable-http-proxy", &host.address, 8000, None),
        contender("nginx", &host.address, 8080, None),
    ];
    for contender in &contenders {
        until_ok(contender.name, || {
            world.platform.machine.try_sh(&format!("curl -s {}", contender.url))
        });
        // Also warms Node's compiler up.
        load(&world, contender, "2s");
    }
    for _ in 0..ROUNDS {
        for contender in &mut contenders {
            let [rate, p99] = load(&world, contender, "3s");
            contender.rounds.push([rate, p99, round_trip(&contender.visitor)]);
        }
    }

    println!(
        "1 KB responses on {CONNECTIONS} connections; median (least to most) of {ROUNDS} rounds"
    );
    println!(
        "{:<24}{:>28}{:>28}{:>28}",
        "", "requests a second", "p99, ms", "WebSocket round trip, µs"
    );
    let [ours, theirs, _] = contenders.map(|Contender { name, rounds, .. }| {
        let columns = [0, 1, 2].map(|column| spread(rounds.iter().map(|round| round[column])));
        let [rate, p99, trip] =
            columns.map(|[least, median, most]| format!("{median:.1} ({least:.1} to {most:.1})"));
        println!("{name:<24}{rate:>28}{p99:>28}{trip:>28}");
        columns.map(|[_, median, _]| median)
    });
    println!(
        "gateway / configurable-http-proxy: {:.2} x the requests, {:.2} x the p99",
        ours[0] / theirs[0],
        ours[1] / theirs[1]
    );
    if ours[0] >= 2.0 * theirs[0] && ours[1] < theirs[1] {
        return ExitCode::SUCCESS;
    }
    eprintln!("the target is twice the requests, with a lower p99");
    ExitCode::FAILURE
}

fn start_rivals(world: &World, lab: &str) {
    let host = world.host();
    let mut node = command("configurable-http-proxy", ["--port=8000", "--log-level=error"]);
    node.args([format!("--ip={}", host.address), format!("--default-target=http://{lab}")]);
    host.machine.start("chp", node.arg("--api-ip=127.0.0.1"));
    let config = format!(
        "daemon off; worker_processes auto; pid /run/nginx.pid; events {{}}
         http {{
           access_log off; keepalive_requests 1000000;
           map $http_upgrade $hop {{ default upgrade; '' ''; }}
           upstream lab {{ server {lab}; keepalive 64; keepalive_requests 1000000; }}
           server {{ listen {}:8080; location / {{
             proxy_pass http://lab; proxy_http_version 1.1;
             proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $hop;
           }} }}
         }}",
        host.address
    );
    fs::write(host.file("nginx.conf"), config).expect("writing nginx.conf");
    host.machine
        .start("nginx", command("nginx", ["-e", "stderr", "-c"]).arg(host.file("nginx.conf")));
}

/// Requests a second, and the p99 in milliseconds.
fn load(world: &World, contender: &Contender, duration: &str) -> [f64; 2] {
    let mut wrk = command("wrk", ["--latency", "-t1", "-c", CONNECTIONS, "-d", duration]);
    for (name, value) in &contender.visitor.headers {
        wrk.args(["-H", &format!("{name}: {value}")]);
    }
    let report = world.platform.machine.run(wrk.arg(&contender.url)).expect("wrk runs");
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let after = |label| {
        let line = report.lines().find_map(|line| line.trim().strip_prefix(label));
        line.expect("a line of wrk's report").trim()
    };
    let p99 = after("99%");
    let units = [("us", 0.001), ("ms", 1.0), ("s", 1000.0)];
    let p99 =
        units.iter().find_map(|(unit, ms)| Some(p99.strip_suffix(unit)?.parse::<f64>().ok()? * ms));
    [after("Requests/sec:").parse().expect("a rate"), p99.expect("a time")]
}

fn round_trip(visitor: &Visitor) -> f64 {
    let mut socket = visitor.websocket("/test/echo-ws").expect("a WebSocket");
    let times = (0..ROUND_TRIPS).map(|_| {
        let began = Instant::now();
        converse(&mut socket, "k", "k");
        began.elapsed().as_secs_f64() * 1e6
    });
    spread(times)[1]
}

/// The least, the median and the most.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [values[0], values[values.len() / 2], values[values.len() - 1]]
}
