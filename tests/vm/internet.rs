//! What the VMs find outside: a resolver, and a registry that answers to Docker Hub's name.

use std::fs;

use rootnode_tests::{
    command::command,
    wait::until_ok,
    world::{INTERNET, Machine, PLATFORM, host_address},
};

/// Pushes this machine's busybox under each name that the lab image or the shipped template pulls.
const PUBLISH: &str = r#"
mkdir -p image/{bin,tmp}; cp /bin/busybox image/bin
for applet in $(busybox --list); do [ -e image/bin/$applet ] || ln -s busybox image/bin/$applet; done
digest() { echo sha256:$(sha256sum <$1 | cut -c-64); }
describe() { echo "{\"mediaType\": \"application/vnd.oci.image.$2\", \"digest\": \"$(digest $1)\", \"size\": $(wc -c <$1)}"; }
call() { curl -fsS --cacert hub.crt "$@"; }
for image in library/busybox:1.36 rancher/mirrored-pause:3.6; do
  echo $image >image/name; tar -C image -cf layer .
  jq -n --arg layer $(digest layer) '{os: "linux", architecture: "amd64",
    rootfs: {type: "layers", diff_ids: [$layer]}, config: {Env: ["PATH=/bin"], Cmd: ["sleep", "inf"]}}' >config
  echo "{\"schemaVersion\": 2, \"config\": $(describe config config.v1+json), \"layers\": [$(describe layer layer.v1.tar)]}" >manifest
  url=https://registry-1.docker.io/v2/${image%:*}
  for blob in layer config; do
    call -T $blob "$(call -X POST -w '%header{location}' $url/blobs/uploads/)&digest=$(digest $blob)"
  done
  call -T manifest -H 'Content-Type: application/vnd.oci.image.manifest.v1+json' $url/manifests/${image#*:}
done
"#;

/// Leaves the registry's certificate in the outside's directory, as `hub.crt`.
pub fn start(outside: &Machine) {
    let mut resolver = command("dnsmasq", ["--no-daemon", "--conf-file=/dev/null", "--no-resolv"]);
    for (name, address) in [
        ("docker.io", INTERNET),
        ("labs.example.org", PLATFORM),
        ("lab1.example.org", &host_address(1)),
    ] {
        resolver.arg(format!("--address=/{name}/{address}"));
    }
    outside.start("resolver", resolver.arg("--local=/#/"));

    let dir = outside.dir.display();
    outside.sh(&format!(
        "cd {dir}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub \
         -addext subjectAltName=DNS:registry-1.docker.io -keyout hub.key -out hub.crt"
    ));
    let config = format!(
        "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: {dir}/store }} }}\n\
         http: {{ addr: '{INTERNET}:443', tls: {{ certificate: {dir}/hub.crt, key: {dir}/hub.key }} }}"
    );
    fs::write(outside.dir.join("hub.yml"), config).unwrap();
    outside.start("hub", &command("docker-registry", ["serve", &format!("{dir}/hub.yml")]));
    until_ok("the registry", || outside.try_sh(&format!("cd {dir}; {PUBLISH}")));
}
