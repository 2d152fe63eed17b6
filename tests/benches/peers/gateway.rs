//! The gateway beside configurable-http-proxy and nginx, in interleaved rounds on one lab.
//!
//! The client is on the platform's machine and the other two proxies are on the lab's host, so every
//! path crosses the LAN once. Only the gateway checks a credential or encrypts that hop.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use rootnode_tests::{
    api::text,
    bench::median,
    command::command,
    wait::until_ok,
    world::{GATEWAY_PORT, Machine, Visitor, World, converse},
};

use crate::{report::Row, wrk::Load};

const ROUNDS: usize = 5;
const CONNECTIONS: usize = 32;
const LOAD_SECONDS: u32 = 3;
const TYPING: Duration = Duration::from_secs(1);

pub fn compare() -> Vec<Row> {
    let world = World::new(&[]);
    let (lab, client) = (world.api.create("s", "lab"), &world.platform.machine);
    start_rivals(&world, text(&lab["internal_ip"]));
    let rival = |port| {
        let ip = world.host().address.as_str();
        (ip, port, Visitor::new(client.network.clone(), ip, port))
    };
    let ours = ("127.0.0.1", GATEWAY_PORT, world.start_gateway(&[]).enter(&lab));
    let contenders = [ours, rival(8000), rival(8080)].map(|(ip, port, visitor)| {
        let url = format!("http://{ip}:{port}/test/kilobyte");
        until_ok(&url, || client.try_sh(&format!("curl -s {url}")));
        let load = Load { url, headers: visitor.headers.clone(), connections: CONNECTIONS };
        // Warms Node's compiler up.
        load.run(client, 2);
        (load, visitor)
    });
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| contenders.each_ref().map(|(load, visitor)| round(client, load, visitor)))
        .collect();
    let row = |work, figure: usize, unit| {
        let [ours, node, nginx] =
            [0, 1, 2].map(|side| median(rounds.iter().map(|round| round[side][figure])));
        Row::new(work, ours, unit).beside("configurable-http-proxy", node).beside("nginx", nginx)
    };
    vec![
        row("Gateway: requests", 0, "/s").at_least(2.0),
        row("Gateway: their p99", 1, " ms"),
        row("Gateway: WebSocket round trip under load", 2, " µs").at_most(1.0),
        row("Gateway: WebSocket round trip at rest", 3, " µs"),
    ]
}

/// Requests a second, their p99, and a keystroke's echo during that load and after it.
fn round(client: &Machine, load: &Load, visitor: &Visitor) -> [f64; 4] {
    let mut socket = visitor.websocket("/test/echo-ws").expect("a WebSocket");
    let mut echo = |pause| {
        let (end, mut times) = (Instant::now() + TYPING, Vec::new());
        while Instant::now() < end {
            thread::sleep(pause);
            let began = Instant::now();
            converse(&mut socket, "k", "k");
            times.push(began.elapsed().as_secs_f64() * 1e6);
        }
        median(times)
    };
    let ([rate, p99], loaded) = thread::scope(|scope| {
        let load = scope.spawn(|| load.run(client, LOAD_SECONDS));
        thread::sleep(TYPING);
        // Paced, or the few moments in which the proxy is free would give most of the samples.
        let loaded = echo(Duration::from_millis(5));
        (load.join().expect("the load"), loaded)
    });
    [rate, p99, loaded, echo(Duration::ZERO)]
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
