//! Large bodies, stalled peers and many sockets.

use std::{
    io::{ErrorKind, Write},
    net::TcpStream,
    time::Duration,
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rootnode_tests::{
    api::text,
    wait::until,
    world::{World, converse, lab_hostname},
};

use super::{read_to_close, read_until};

/// What the gateway or the agent may grow by, whatever passes through.
const FLAT_MIB: u64 = 32;

#[track_caller]
fn assert_flat(world: &World, before: [u64; 2]) {
    let after = world.peak_memory();
    println!("peak MiB of gateway and agent: {before:?}, then {after:?}");
    assert!(after.iter().zip(before).all(|(after, before)| *after < before + FLAT_MIB));
}

#[test]
fn a_gigabyte_passes_each_way_in_flat_memory() {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    let student = world.start_gateway(&[]).enter(&lab);
    let mut chunked = student.with("Transfer-Encoding", "chunked").begin("GET", "/test/count");
    chunked.write_all(b"5\r\nhello\r\n0\r\n\r\n").unwrap();
    read_until(&chunked, "\r\n\r\n5");

    let before = world.peak_memory();
    let (host, token) = (lab_hostname(&lab), text(&lab["routing_token"]));
    let curl =
        format!("curl -fsS -m 200 -H 'Host: {host}' -H 'X-Routing-Token: {token}' 127.0.0.1:7081");
    let counted = world.platform.machine.sh(&format!(
        "{curl}/test/megabytes/1024 | wc -c; head -c 1G /dev/zero | {curl}/test/count -T -"
    ));
    assert_eq!(counted, format!("{0}\n{0}", 1 << 30));
    assert_flat(&world, before);
}

/// Writes until nothing more is taken.
fn fill(stream: &mut TcpStream) {
    stream.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    let refused = (0..4096).find_map(|_| stream.write_all(&[0; 64 * 1024]).err());
    assert_eq!(refused.expect("256 MiB were buffered").kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_stalled_client_or_lab_holds_up_no_other() {
    let world = World::new(&[]);
    let gateway = world.start_gateway(&["--connections-per-lab=24"]);
    let [stalled, frozen, other] = ["a", "b", "c"].map(|student| world.api.create(student, "lab"));
    let [stalling, freezing, working] = [&stalled, &frozen, &other].map(|lab| gateway.enter(lab));
    let mut shell = stalling.websocket("/shell-ws").unwrap();
    let before = world.peak_memory();

    let mut held = Vec::new();
    for _ in 0..8 {
        let download = stalling.begin("GET", "/test/megabytes/100000");
        read_until(&download, "xxxx");
        let mut upload = stalling.with("Content-Length", "9999999999").begin("POST", "/test/stall");
        fill(&mut upload);
        held.extend([download, upload]);
    }
    freezing.get("/").expect(200);
    world.host().docker(&["pause", text(&frozen["container_id"])]);
    let waiting = freezing.with("Connection", "close").begin("GET", "/");

    // Not even the stalling student's own shell and requests wait.
    converse(&mut shell, "echo $((6 * 7))", "42");
    for student in [&stalling, &working] {
        assert_eq!(text(&student.get("/test/megabytes/4").expect(200)).len(), 4 << 20);
    }
    assert_flat(&world, before);

    // A lab's share of connections is its own, and comes back.
    let sockets: Vec<_> = (0..24).map_while(|_| stalling.websocket("/test/echo-ws").ok()).collect();
    stalling.get("/").problem(429, "TOO_MANY_CONNECTIONS");
    working.get("/").expect(200);
    world.api.act(&other, "probe").expect(200);
    drop(sockets);
    until("a free connection", || stalling.get("/").status, |status| *status == 200);
    world.host().docker(&["unpause", text(&frozen["container_id"])]);
    assert!(read_to_close(waiting).contains("Stand-in lab"));
}

#[test]
fn two_thousand_websockets_are_held() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let world = World::new(&[]);
    let gateway = world.start_gateway(&[]);
    let students =
        ["a", "b", "c", "d"].map(|student| gateway.enter(&world.api.create(student, "lab")));
    let before = world.peak_memory();
    let open = |number: usize| students[number % 4].websocket("/test/echo-ws").unwrap();
    let mut sockets: Vec<_> = (0..2000).map(open).collect();
    for (number, socket) in sockets.iter_mut().enumerate() {
        converse(socket, &format!("<{number}>"), &format!("<{number}>"));
    }
    students[0].get("/").expect(200);
    println!("peak MiB of gateway and agent: {before:?}, then {:?}", world.peak_memory());
}
