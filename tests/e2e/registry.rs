//! The outside's services: a resolver, and Debian's docker-registry.

use std::fs;

use rootnode_tests::{
    command::command,
    image,
    wait::until,
    world::{INTERNET, LAN, World},
};

use crate::packets::connects;

/// Takes pushes from the lab host, over plain HTTP.
pub const PUSH: &str = "192.168.77.1:5000";
/// Served over TLS at the public address, from the same store.
pub const NAMES: [&str; 2] = ["registry.example", "ghcr.io"];

pub fn start(world: &World, name: &str, address: &str, config: &str) {
    let file = world.outside.dir.join(format!("{name}.yml"));
    fs::write(&file, config).unwrap();
    let mut registry = command("docker-registry", ["serve"]);
    world
        .outside
        .start(name, registry.arg(file).env("SSL_CERT_FILE", world.outside.dir.join("tls.crt")));
    until(name, || connects(&world.outside.network, None, address.parse().unwrap()), |up| *up);
}

fn config(world: &World, http: &str) -> String {
    let store = world.outside.dir.join("store");
    format!(
        "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: {store:?} }} }}\nhttp: {{ {http} }}"
    )
}

/// Puts the stand-in image in the outside's store as `lab:1`.
pub fn publish(world: &World) {
    start(world, "push", PUSH, &config(world, &format!("addr: '{PUSH}'")));
    let remote = format!("{PUSH}/lab:1");
    for args in [&["tag", image::NAME, &remote][..], &["push", &remote], &["rmi", &remote]] {
        world.host().docker(args);
    }
}

/// Starts the public registry and the resolver. Returns the registry's certificate.
pub fn start_internet(world: &World) -> String {
    let dir = world.outside.dir.display();
    world.outside.sh(&format!(
        "cd {dir}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry \
         -addext subjectAltName=DNS:{} -keyout tls.key -out tls.crt",
        NAMES.join(",DNS:")
    ));
    let address = format!("{INTERNET}:443");
    let http =
        format!("addr: '{address}', tls: {{ certificate: {dir}/tls.crt, key: {dir}/tls.key }}");
    start(world, "public", &address, &config(world, &http));

    let mut resolver = command(
        "dnsmasq",
        ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--log-queries"],
    );
    resolver.arg(format!("--address=/#/{INTERNET}")).arg(format!("--address=/lan.example/{LAN}"));
    resolver.arg(format!("--address=/self.example/{}", world.host().address));
    world.outside.start("resolver", &resolver);
    until("the resolver", || world.outside.log("resolver"), |log| log.contains("started"));
    fs::read_to_string(world.outside.dir.join("tls.crt")).unwrap()
}
