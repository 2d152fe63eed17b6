//! Real clients in a lab, through the firewall, the proxy and the resolver.

use std::fs;

use nix::sys::signal::Signal;
use rootnode_tests::{
    api::{items, path, text},
    image,
    wait::{until, until_ok},
    world::{INTERNET, LAN, World, policy},
};
use serde_json::{Value, json};

use crate::{
    containment::gateway_of,
    manual,
    packets::{Target, connects},
    registry,
};

/// Fetches `lab:1` as a registry client does, and checks the layer against its digest.
const CURL_PULL: &str = r#"
    get() { curl -fsSL -m 60 --cacert /ca.crt -H 'Accept: application/vnd.docker.distribution.manifest.v2+json' \
        https://registry.example/v2/lab/$1; }
    layer=$(get manifests/1 | grep -o 'sha256:[0-9a-f]*' | tail -n 1)
    [ "sha256:$(get blobs/$layer | sha256sum | cut -c-64)" = "$layer" ]"#;
const START_CONTAINERD: &str = "
    printf 'version = 2\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]' >/tmp/containerd.toml
    containerd -c /tmp/containerd.toml >/tmp/containerd.log 2>&1 &
    until ctr version >/dev/null 2>&1; do kill -0 $!; done";

/// A world with an internet. `tools` is the stand-in with `programs` and the registry's CA.
fn connected(templates: &[(&str, &str)], programs: &[&str], allowlist: &str) -> World {
    let world = World::new(templates);
    registry::start_internet(&world);
    let host = world.host();
    host.import("tools", &image::root_files(programs).unwrap(), &[]);
    fs::write(host.file("allowlist.conf"), allowlist).unwrap();
    until("the allowlist", || host.machine.log("proxy"), |log| log.contains("reloaded"));
    world
}

fn create(world: &World, student: &str, template: &str) -> Value {
    let lab = world.api.create(student, template);
    let ca = fs::read_to_string(world.outside.dir.join("tls.crt")).unwrap();
    world.host().exec(&lab, &format!("echo '{ca}' >/ca.crt"));
    lab
}

#[test]
fn curl_and_containerd_pull_an_image_with_and_without_proxy_variables() {
    let templates = [("aware", "image: tools"), ("unaware", "image: tools, proxy_env: false")];
    let programs = ["/usr/bin/curl", "/usr/bin/containerd", "/usr/bin/ctr"];
    let world = connected(&templates, &programs, "acl course dstdomain registry.example\n");
    registry::publish(&world);
    let host = world.host();
    for (template, variables) in [("aware", "3"), ("unaware", "0")] {
        let lab = create(&world, template, template);
        assert_eq!(host.exec(&lab, "env | grep -ci _proxy= || true"), variables);
        host.exec(&lab, CURL_PULL);
        host.exec(&lab, START_CONTAINERD);
        host.exec(&lab, "ctr content fetch --tlscacert /ca.crt registry.example/lab:1");
        assert!(host.exec(&lab, "ctr images list").contains("registry.example/lab:1"));
        assert_eq!(world.api.get(&path(&lab, "/egress")), json!([]));
    }
}

#[test]
fn a_refusal_names_its_reason_to_the_lab_and_to_the_instructor() {
    let templates = [("plain", "image: tools"), ("wider", "image: tools, allow: [ghcr.io]")];
    let world =
        connected(&templates, &["/usr/bin/curl"], "registry.example\nlan.example\nself.example\n");
    let (api, host) = (&world.api, world.host());
    let _web = [&world.outside, &host.machine].map(|machine| {
        machine.network.enter(|| std::net::TcpListener::bind("0.0.0.0:80").unwrap())
    });
    for address in [LAN, &host.address] {
        assert!(connects(&host.machine.network, None, format!("{address}:80").parse().unwrap()));
    }
    let (plain, wider) = (create(&world, "plain", "plain"), create(&world, "wider", "wider"));

    let ghcr = "curl -fsS -m 60 --cacert /ca.crt https://ghcr.io/v2/";
    host.exec(&wider, ghcr);
    assert!(host.try_exec(&plain, ghcr).unwrap_err().to_string().contains("403"));
    for (name, reason) in [
        ("secret.other.example", "NOT_ALLOWED"),
        ("secret.other.example", "NOT_ALLOWED"),
        ("lan.example", "PRIVATE_ADDRESS"),
        ("self.example", "HOST_ADDRESS"),
        (LAN, "IP_LITERAL"),
    ] {
        for lab in [&plain, &wider] {
            let answer = host.exec(lab, &format!("curl -isS -m 60 -x $HTTP_PROXY http://{name}/"));
            assert!(
                answer.starts_with("HTTP/1.1 403")
                    && answer.contains(name)
                    && answer.contains(reason),
                "{answer}"
            );
        }
    }
    assert!(
        host.try_exec(&plain, "curl -m 60 --noproxy '*' http://secret.in-a-name.example/").is_err()
    );

    let seen = |list: Value| {
        let mut rows: Vec<_> = items(list)
            .iter()
            .map(|r| format!("{} {} {}", text(&r["host"]), text(&r["reason"]), r["count"]))
            .collect();
        rows.sort();
        rows
    };
    let expected = [
        "192.168.77.1:80 IP_LITERAL 1",
        "ghcr.io NOT_ALLOWED 1",
        "lan.example PRIVATE_ADDRESS 1",
        "secret.in-a-name.example DNS_NOT_ALLOWED 1",
        "secret.other.example NOT_ALLOWED 2",
        "self.example HOST_ADDRESS 1",
    ];
    until("the refusals", || seen(api.get(&path(&plain, "/egress"))), |rows| *rows == expected);
    let fleet = items(api.get("/egress"));
    let widespread = fleet.iter().find(|row| row["host"] == "secret.other.example").unwrap();
    assert_eq!((&widespread["count"], &widespread["environments"]), (&json!(4), &json!(2)));
    assert!(widespread["last_at"].is_string());
    let asked = world.outside.log("resolver");
    assert!(asked.contains("lan.example") && !asked.contains("secret"), "{asked}");

    host.exec(
        &plain,
        "for n in $(seq 300); do curl -s -x $HTTP_PROXY http://flood-$n.example/ >/dev/null; done",
    );
    let rows = until(
        "the overflow",
        || seen(api.get(&path(&plain, "/egress"))),
        |rows| rows.iter().any(|r| r.starts_with('*')),
    );
    assert!(rows.len() <= 200);
}

#[test]
fn only_labs_use_the_proxy_and_without_it_they_have_no_way_out() {
    let world = connected(&[("tools", "image: tools")], &["/usr/bin/curl"], "registry.example\n");
    let (host, _outside) = (world.host(), Target::new(&world.outside.network));
    let lab = create(&world, "s", "tools");
    let fetch = |how: &str| {
        host.try_exec(
            &lab,
            &format!("curl -fsS -m 3 --cacert /ca.crt {how} https://registry.example/v2/"),
        )
    };
    until_ok("the proxy", || fetch(""));
    for port in rootnode_proto::ports::TCP.iter().flat_map(|port| [port.dialled, port.listening]) {
        for address in [&host.address, &gateway_of(&lab)] {
            assert!(!connects(
                &world.outside.network,
                None,
                format!("{address}:{port}").parse().unwrap()
            ));
        }
    }

    host.machine.stop("proxy", Signal::SIGKILL);
    // Another proxy on the usual port does not take its place.
    let _squid =
        host.machine.network.enter(|| std::net::TcpListener::bind("0.0.0.0:3128").unwrap());
    assert!(!connects(
        &host.lab_network(&lab),
        None,
        format!("{}:3128", gateway_of(&lab)).parse().unwrap()
    ));
    for how in
        ["", "--noproxy '*'", &format!("--noproxy '*' --resolve registry.example:443:{INTERNET}")]
    {
        assert!(fetch(how).is_err(), "{how}");
    }
    // Labs still come and go.
    world.api.destroy(&world.api.create("t", "lab")).expect(200);
    host.start_proxy();
    until_ok("the proxy to learn of the lab again", || fetch(""));
}

#[test]
fn the_shipped_template_gives_k3s_its_resolver_and_no_proxy_list() {
    let world = World::new(&[]);
    let shipped = include_str!("../../config/resource-policy.yaml")
        .replace("rootnode-academy:1.4.0", image::NAME)
        .replace("nested: true", "nested: false")
        .replace("cpus: 2", "cpus: 1")
        .replace("[k3s, kubectl,", "[echo, kubectl,");
    world.apply_policy(&shipped);
    let lab = world.api.create("s", "k8s");
    let host = world.host();
    let gateway = gateway_of(&lab);
    assert_eq!(host.exec(&lab, "cat $K3S_RESOLV_CONF"), format!("nameserver {gateway}"));
    // As CoreDNS asks it.
    let answer = host.exec(&lab, "nslookup allowed.example $(cut -d' ' -f2 $K3S_RESOLV_CONF)");
    assert!(answer.contains(&format!("Name:\tallowed.example\nAddress: {gateway}")), "{answer}");
    let direct = host.exec(&lab, "echo $NO_PROXY");
    for entry in [
        text(&lab["internal_ip"]),
        text(&lab["network_subnet"]),
        "10.42.0.0/16",
        "10.43.0.0/16",
        "k8s-lab",
        ".svc",
        ".cluster.local",
    ] {
        assert!(direct.split(',').any(|listed| listed == entry), "{entry} is not in {direct}");
    }
    assert_eq!(host.exec(&lab, "echo ${http_proxy:-none} $(hostname)"), "none k8s-lab");
}

#[test]
fn the_documented_mirror_serves_a_class_with_one_download() {
    let world = connected(&[], &["/usr/bin/containerd", "/usr/bin/ctr"], "registry.example\n");
    registry::publish(&world);
    let mirror = format!("{LAN}:5001");
    let recipe = manual::blocks("operations.md", "Run a registry mirror", "yaml");
    let [config, keys] = [0, 1].map(|block| recipe[block].replace("192.168.5.10:5000", &mirror));
    let cache = world.outside.dir.join("cache");
    let config = config.replace("/var/lib/docker-registry", cache.to_str().unwrap());
    registry::start(
        &world,
        "mirror",
        &mirror,
        &config.replace("registry-1.docker.io", "registry.example"),
    );
    let keys: String = keys.lines().map(|line| format!("    {line}\n")).collect();
    world.apply_policy(&format!("{}  mirrored:\n    image: tools\n{keys}", policy(&[])));

    let mut downloads = Vec::new();
    for student in ["first", "second"] {
        let lab = world.api.create(student, "mirrored");
        world.host().exec(&lab, START_CONTAINERD);
        // k3s turns registries.yaml into this file.
        world.host().exec(&lab, r#"
            mkdir -p /hosts/docker.io
            echo "[host.$(grep -o '"http.*"' /etc/rancher/k3s/registries.yaml)]" >/hosts/docker.io/hosts.toml
            ctr content fetch --hosts-dir /hosts docker.io/lab:1"#);
        let cached = || {
            world
                .outside
                .sh(&format!("find {} -path '*_layers*' -name link | wc -l", cache.display()))
        };
        until("the mirror to store both blobs", cached, |count| count == "2");
        downloads.push(world.outside.log("public").matches("\"GET /v2/lab/blobs/").count());
    }
    assert!(downloads[0] > 0 && downloads[0] == downloads[1], "{downloads:?}");
}

#[test]
fn the_documented_checks_of_a_real_host_pass() {
    let shipped = include_str!("../../egress-proxy/allowlist.conf");
    let world =
        connected(&[("real", "image: tools, abandoned_after: 2h")], &["/usr/bin/curl"], shipped);
    let script = manual::blocks("operations.md", "Check a real host", "sh").concat();
    let script = script.replace(r#"{"student_id""#, r#"{"template": "real", "student_id""#);
    let output = manual::as_operator(&world, &format!("set +eo pipefail\n{script}")).unwrap();
    let passed = [
        "isolation",
        "egress",
        "limits, storage by watchdog",
        "reset",
        "reconciliation",
        "reaper",
        "round trip",
    ];
    assert_eq!(output, passed.map(|check| format!("ok {check}")).join("\n"));
}
