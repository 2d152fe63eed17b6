use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use rootnode_certs::{Leaf, Role, tls::Files};

fn certs(dir: &Path, args: &[&str]) -> Result<(), String> {
    let program = env!("CARGO_BIN_EXE_rootnode-certs");
    let output = Command::new(program).arg("--dir").arg(dir).args(args).output().expect("it runs");
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    if output.status.success() { Ok(()) } else { Err(stderr) }
}

#[test]
fn keys_are_private_and_a_host_certificate_serves_only_as_that_host() {
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path().join("pki");
    for args in
        [&["ca"][..], &["controller"], &["gateway"], &["host", "a", "--address", "127.0.0.1"]]
    {
        certs(&dir, args).unwrap();
    }
    for (name, mode) in
        [(".", 0o700), ("ca.key", 0o600), ("controller.key", 0o600), ("host-a.key", 0o600)]
    {
        assert_eq!(dir.join(name).metadata().unwrap().permissions().mode() & 0o777, mode, "{name}");
    }
    let host = |id: &str| Role::Host(id.parse().unwrap());
    let files = Files::in_dir(&dir, &host("a"));
    files.server(&host("a")).unwrap();
    let error = format!("{:#}", files.server(&host("b")).unwrap_err());
    assert!(error.contains("b.host.rootnode.internal"), "{error}");
    Files::in_dir(&dir, &Role::Gateway).client().unwrap();
    Files::in_dir(&dir, &Role::Controller).server(&Role::Controller).unwrap_err();
}

#[test]
fn a_ca_is_needed_first_and_never_overwritten() {
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path();
    assert!(certs(dir, &["controller"]).unwrap_err().contains("rootnode-certs ca"));
    certs(dir, &["ca"]).unwrap();
    let key = fs::read(dir.join("ca.key")).unwrap();
    assert!(certs(dir, &["ca"]).unwrap_err().contains("ca.key exists"));
    assert_eq!(fs::read(dir.join("ca.key")).unwrap(), key);
}

#[test]
fn during_a_rotation_a_certificate_ends_with_the_ca_that_signed_it() {
    let temp = tempfile::tempdir().unwrap();
    let dirs = [("old", "1day"), ("new", "30days")].map(|(name, valid_for)| {
        let dir = temp.path().join(name);
        certs(&dir, &["ca", "--valid-for", valid_for]).unwrap();
        certs(&dir, &["gateway"]).unwrap();
        dir
    });
    let both = temp.path().join("both.crt");
    fs::write(&both, dirs.each_ref().map(|dir| fs::read(dir.join("ca.crt")).unwrap()).concat())
        .unwrap();
    for dir in dirs {
        let files = Files { ca: both.clone(), ..Files::in_dir(&dir, &Role::Gateway) };
        assert_eq!(files.expiry().unwrap(), Leaf::read(&dir.join("ca.crt")).unwrap().expires);
    }
}
