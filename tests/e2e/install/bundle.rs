//! Issuing and installing a host's bundle, and what each command refuses.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use rootnode_certs::{Authority, Bundle};
use rootnode_tests::{
    command::{build_dir, command, run},
    world::{World, tomorrow},
};
use serde_json::Value;

#[track_caller]
fn refused(outcome: anyhow::Result<String>, cause: &str) {
    let said = outcome.unwrap_err().to_string();
    assert!(said.contains(cause) && !said.contains("PRIVATE KEY"), "{said}");
}

#[test]
fn add_host_registers_and_writes_a_private_bundle_or_does_neither() {
    let world = World::new(&[]);
    let out = |name: &str| world.platform.machine.dir.join(name);
    let add = |file: &str, args: &[&str]| {
        let mut add = world.platform.program("add-host");
        add.env("ROOTNODE_PKI_DIR", world.pki()).args(args).arg("--out").arg(out(file));
        world.platform.machine.run(&add)
    };
    let rows = || {
        world.platform.sql(
            "SELECT lab_host_id, endpoint, max_labs FROM lab_hosts WHERE lab_host_id <> 'host-1'",
        )
    };

    add("a", &["new", "https://127.0.0.1:7500", "--max-labs=9"]).unwrap();
    let bundle = fs::read_to_string(out("a")).unwrap();
    let ca_key = fs::read_to_string(world.pki().join("ca.key")).unwrap();
    assert_eq!(fs::metadata(out("a")).unwrap().mode() & 0o777, 0o600);
    assert_eq!(bundle.matches("BEGIN PRIVATE KEY").count(), 1);
    assert!(!bundle.contains(ca_key.lines().nth(2).unwrap()) && bundle.contains("0.0.0.0:7500"));

    refused(add("b", &["new", "https://127.0.0.1:7501"]), "--reissue");
    refused(add("a", &["other", "https://127.0.0.1:7501"]), "File exists");
    refused(add("b", &["other", "tcp://127.0.0.1:2375"]), "Docker URL");
    refused(add("b", &["other", "https://127.0.0.1", "--pki-dir=/run/none"]), "no CA");
    world.platform.sql("ALTER TABLE lab_hosts ADD CHECK (lab_host_id <> 'other')");
    refused(add("b", &["other", "https://127.0.0.1:7501"]), "registering other");
    assert_eq!(rows(), "new|https://127.0.0.1:7500|9");
    assert!(!out("b").exists() && fs::read_to_string(out("a")).unwrap() == bundle);

    add("b", &["new", "https://127.0.0.1:7501", "--reissue"]).unwrap();
    assert_eq!(rows(), "new|https://127.0.0.1:7501|9");

    world.api.send("POST", "/hosts/new/disable", "").expect(200);
    assert_eq!(world.api.send("DELETE", "/hosts/new", "").status, 204);
    refused(add("c", &["new", "https://127.0.0.1:7501", "--reissue"]), "removed");
    assert!(!out("c").exists());
}

#[test]
fn install_changes_nothing_for_a_bundle_that_is_broken_or_not_this_hosts() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    for ca in ["ours", "theirs"] {
        Authority::create(&at(ca), tomorrow()).unwrap();
    }
    let issue = |file: &str, ca: &str, id: &str, expires| {
        let listen = "0.0.0.0:7443".parse().unwrap();
        let bundle = Bundle::issue(&at(ca), id.parse().unwrap(), listen, expires).unwrap();
        bundle.save(&at(file)).unwrap();
        serde_json::from_slice::<Value>(&fs::read(at(file)).unwrap()).unwrap()
    };
    let install_in = |pki: &Path, args: &[&str]| {
        let mut agent = command(build_dir().join("labhost-agent"), ["install", "--pki-dir"]);
        run(agent.arg(pki).arg("--env-file=host.env").args(args).current_dir(dir.path()))
    };
    let install = |args: &[&str]| install_in(&at("pki"), args);
    let installed = || {
        let list = command("sh", ["-c", "ls -A pki; cat host.env pki/*"]);
        run({ list }.current_dir(dir.path())).unwrap()
    };

    let good = issue("good", "ours", "a", tomorrow());
    let said = install(&["good"]).unwrap();
    assert!(said.contains("MB of memory and"), "{said}");
    assert_eq!(fs::metadata(at("pki/host-a.key")).unwrap().mode() & 0o777, 0o600);
    let before = installed();

    let other = issue("other", "ours", "b", tomorrow());
    issue("foreign", "theirs", "a", tomorrow());
    issue("expired", "ours", "a", std::time::SystemTime::now() - std::time::Duration::from_secs(9));
    fs::write(at("cut"), &good.to_string()[..700]).unwrap();
    for (file, field) in [("wrong-key", "key"), ("wrong-name", "certificate")] {
        let mut mixed = good.clone();
        mixed[field] = other[field].clone();
        fs::write(at(file), mixed.to_string()).unwrap();
    }
    for (file, cause) in [
        ("other", "another host"),
        ("foreign", "another CA"),
        ("expired", "expired"),
        ("cut", "not a whole bundle"),
        ("wrong-key", "nothing was changed"),
        ("wrong-name", "nothing was changed"),
        ("missing", "No such file"),
    ] {
        refused(install(&[file]), cause);
        assert_eq!(installed(), before);
    }
    refused(install_in(&at("ours"), &["good", "--replace"]), "the CA's key");

    install(&["good"]).unwrap();
    install(&["other", "--replace"]).unwrap();
    assert!(installed().contains("ROOTNODE_HOST_ID=b\n"));
}
