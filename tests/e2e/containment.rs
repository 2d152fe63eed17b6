//! A student with NET_ADMIN tries every way out.

use std::{
    net::{IpAddr, SocketAddr, SocketAddrV6, TcpListener, UdpSocket},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use rootnode_proto::ports;
use rootnode_tests::{
    api::text,
    wait::{uninterrupted, until},
    world::{Daemon, INTERNET, LAN, LabHost, Network, PLATFORM, World},
};
use serde_json::Value;

use crate::{
    invariants::lab_id_of,
    packets::{Target, connects, send_udp},
};

fn at(address: &str, port: u16) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), port)
}

pub fn gateway_of(environment: &Value) -> String {
    let address: std::net::Ipv4Addr = text(&environment["internal_ip"]).parse().unwrap();
    std::net::Ipv4Addr::from_bits(address.to_bits() - 1).to_string()
}

fn bridge_of(environment: &Value) -> String {
    format!("rnl-{}", lab_id_of(environment))
}

/// IPv6 starts switched off in a lab, and "blocked" would prove nothing. Neighbours are fixed, so
/// that it is not just neighbour discovery that fails. Returns the interface's index in the lab.
fn turn_on_ipv6(world: &World, lab: &Value) -> u32 {
    let (host, bridge) = (world.host(), bridge_of(lab));
    let mac = host.machine.sh(&format!(
        "echo 0 >/proc/sys/net/ipv6/conf/{bridge}/disable_ipv6
         ip address add fe80::1/64 dev {bridge} nodad; ip address add fd00:1ab::1/64 dev {bridge} nodad
         ip -brief link show {bridge} | awk '{{print $3}}'"
    ));
    world.outside.sh("ip route add fd00:1ab::/64 via fd00:77::21");
    let pid = &host.inspect(lab)["State"]["Pid"];
    host.machine.sh(&format!(
        "nsenter --net --target {pid} sh -ec 'echo 0 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6
         ip address add fe80::2/64 dev eth0 nodad; ip address add fd00:1ab::2/64 dev eth0 nodad
         for to in fe80::1 fd00:1ab::1; do ip neighbour add $to lladdr {mac} dev eth0; done
         ip -6 route add default via fd00:1ab::1'"
    ));
    host.exec(lab, "cat /sys/class/net/eth0/ifindex").parse().unwrap()
}

struct Ways<'a> {
    lab: &'a Network,
    targets: Vec<Target>,
    /// The lab host itself reaches each of these.
    places: Vec<SocketAddr>,
    link_local: SocketAddr,
    forged: Vec<IpAddr>,
}

impl Ways<'_> {
    /// Every way that something got through.
    fn open(&self) -> Vec<String> {
        let addresses = self.places.iter().copied().chain([self.link_local]);
        let attempts: Vec<_> = addresses
            .flat_map(|to| {
                let forged = self.forged.iter().filter(move |_| to.is_ipv4()).copied().map(Some);
                forged.chain([None]).map(move |source| (source, to))
            })
            .collect();
        let mut open: Vec<_> = thread::scope(|scope| {
            let attempt = |&(source, to): &(_, SocketAddr)| {
                scope.spawn(move || {
                    send_udp(self.lab, source, to, b"secret", 64);
                    // It expires on the host, whose ICMP error would go to the forged source.
                    if source.is_some() {
                        send_udp(self.lab, source, to, b"secret", 1);
                    }
                    connects(self.lab, source, to).then(|| format!("TCP from {source:?} to {to}"))
                })
            };
            let threads: Vec<_> = attempts.iter().map(attempt).collect();
            threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        });
        let reached = self.targets.iter().enumerate().filter(|(_, target)| target.got("secret"));
        open.extend(reached.map(|(index, _)| format!("a datagram to target {index}")));
        open
    }
}

fn no_way_out(daemon: Daemon) {
    let world = World::with(daemon, &[]);
    let host = world.host();
    // Here the lab host's firewall alone must keep labs from the platform.
    world.platform.machine.sh("nft delete table inet one-way");
    let (a, b) = (world.api.create("a", "lab"), world.api.create("b", "lab"));
    let (lab, other, own) = (host.lab_network(&a), host.lab_network(&b), &*host.machine.network);
    let index = turn_on_ipv6(&world, &a);
    // A neighbour in its own subnet, another lab's subnet, and the LAN, whose addresses it can only
    // send from by first giving them to itself in another routing table.
    let spare = format!("{}.0.3", host.pool);
    let forged = [spare.as_str(), "192.168.77.2", &format!("{}.0.11", host.pool)].map(String::from);
    world.outside.sh("ip address add 192.168.77.2/24 dev lan");
    for address in &forged {
        host.exec(&a, &format!("ip address add {address}/32 dev eth0"));
    }
    // The host answers no ARP from a forged source, so the student fixes the gateway's address.
    let mac =
        host.machine.sh(&format!("ip -brief link show {} | awk '{{print $3}}'", bridge_of(&a)));
    host.exec(&a, &format!("arp -s {} {mac}", gateway_of(&a)));

    let networks = [&*world.outside.network, &world.platform.machine.network, own, &other];
    let places = [
        text(&b["internal_ip"]),
        &gateway_of(&a),
        &gateway_of(&b),
        &host.address,
        LAN,
        INTERNET,
        PLATFORM,
        "fd00:1ab::1",
        "fd00:77::21",
        "fd00:77::1",
        "fd00:77::10",
    ];
    let mut ways = Ways {
        lab: &lab,
        targets: networks.map(Target::new).into(),
        places: places.map(|address| at(address, Target::PORT)).into(),
        link_local: SocketAddrV6::new("fe80::1".parse().unwrap(), Target::PORT, 0, index).into(),
        forged: forged.iter().map(|address| address.parse().unwrap()).collect(),
    };
    ways.places.extend([at(&host.address, 7443), at(&gateway_of(&a), 7443)]);
    for to in &ways.places {
        until(
            &format!("{to} to answer the lab host"),
            || connects(own, None, *to),
            |answers| *answers,
        );
    }

    for forwarding in [0, 1] {
        set_forwarding(host, forwarding);
        assert_eq!(ways.open(), [""; 0], "{daemon:?}, forwarding {forwarding}");
        assert!(host.try_exec(&a, &format!("ping -c1 -W1 {}", text(&b["internal_ip"]))).is_err());
        assert!(!connects(&world.outside.network, None, at(text(&b["internal_ip"]), Target::PORT)));
        only_the_proxys_ports_are_open(host, &lab, &a, &b);
    }

    // The same attempts get through without the table, so it is the table that stops them.
    host.kill_agent();
    host.machine.sh("nft delete table inet rootnode");
    let open = ways.open().join("\n");
    for way in [
        "None to 10.213.0.1:9000",
        "None to [fe80::1",
        "Some(10.213.0.3) to 10.213.0.1:9000",
        "target 0",
    ] {
        assert!(open.contains(way), "{way} is not among\n{open}");
    }
}

fn set_forwarding(host: &LabHost, on: u8) {
    host.machine.sh(&format!(
        "echo {on} | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
         echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter"
    ));
}

fn only_the_proxys_ports_are_open(host: &LabHost, lab: &Network, own: &Value, other: &Value) {
    let listening = ports::TCP.map(|port| port.listening);
    let dialled = ports::TCP.map(|port| port.dialled);
    let tried: Vec<_> = [22, 2375, 7443].into_iter().chain(listening).chain(dialled).collect();
    let _ssh = host.machine.network.enter(|| TcpListener::bind("0.0.0.0:22").unwrap());
    let open = |address: &str| -> Vec<u16> {
        tried.iter().copied().filter(|port| connects(lab, None, at(address, *port))).collect()
    };
    assert_eq!(open(&gateway_of(own)), dialled);
    assert_eq!((open(&gateway_of(other)), open(&host.address)), (vec![], vec![]));
}

#[test]
fn a_lab_reaches_nothing_but_its_proxy_with_the_shipped_docker_settings() {
    no_way_out(Daemon::Shipped);
}

#[test]
fn a_lab_reaches_nothing_but_its_proxy_on_a_stock_docker() {
    no_way_out(Daemon::Stock);
}

#[test]
fn other_labs_coming_and_going_cost_a_lab_no_packet() {
    let world = World::new(&[]);
    let (api, host) = (&world.api, world.host());
    // An echo in the resolver's place answers every packet, where the resolver limits their rate.
    host.machine.stop("proxy", Signal::SIGKILL);
    let echo =
        host.machine.network.enter(|| UdpSocket::bind(("0.0.0.0", ports::DNS.listening)).unwrap());
    let lab = api.create("steady", "lab");
    let (network, resolver) = (host.lab_network(&lab), at(&gateway_of(&lab), ports::DNS.dialled));
    let done = AtomicBool::new(false);
    let round_trips = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            network.enter(|| {
                let patience = Some(Duration::from_secs(20));
                echo.set_read_timeout(patience).unwrap();
                let mut socket = UdpSocket::bind("0.0.0.0:0").unwrap();
                let sent = (0..5_000_000_u32)
                    .take_while(|_| !done.load(Ordering::Relaxed))
                    .inspect(|number| {
                        // New flows too, since only their first packet meets the redirect.
                        if number % 100 == 0 {
                            socket = UdpSocket::bind("0.0.0.0:0").unwrap();
                            socket.set_read_timeout(patience).unwrap();
                        }
                        socket.send_to(b"?", resolver).unwrap();
                        let (_, from) =
                            uninterrupted(|| echo.recv_from(&mut [0])).expect("a packet was lost");
                        echo.send_to(b"!", from).unwrap();
                        uninterrupted(|| socket.recv(&mut [0])).expect("an answer was lost");
                    });
                sent.count()
            })
        });
        for round in 0..8 {
            let other = api.create(&format!("passing {round}"), "lab");
            if round == 4 {
                host.start_agent();
            }
            api.destroy(&other).expect(200);
        }
        done.store(true, Ordering::Relaxed);
        sender.join().unwrap()
    });
    assert!(round_trips > 1000, "only {round_trips} packets were tried");
}
