//! A proxy that cannot do its job says why and never looks ready.

use std::{fs, net::TcpListener};

use rootnode_proto::ports;
use rootnode_tests::{
    command::build_dir,
    proxy_world::{NameServer, seal, soon},
};
use tokio::process::Command;

async fn complaint(allowlist: &str, socket: &str, flags: &[&str]) -> String {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("list"), allowlist).unwrap();
    let running = Command::new(build_dir().join("egress-proxy"))
        .args(["--allowlist", "list", "--control-socket", socket, "--dns", NameServer::ADDRESS])
        .args(flags)
        .env_clear()
        .current_dir(dir.path())
        .kill_on_drop(true)
        .output();
    let output = soon("the proxy to stop", running).await.unwrap();
    assert!(!output.status.success());
    assert!(!dir.path().join("control").exists());
    assert_eq!(fs::read_to_string(dir.path().join("list")).unwrap(), allowlist);
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn a_bad_setting_is_named_and_a_password_is_not_repeated() {
    seal();
    assert!(complaint("a.test\nhttp_port 3128", "control", &[]).await.contains("list: line 2"));
    assert!(complaint("a.test", "list", &[]).await.contains("is not a socket"));
    assert!(complaint("", "control", &["--idle-timeout", "0s"]).await.contains("above zero"));
    let text = complaint("", "control", &["--parent-proxy", "socks5://ann:secret@a.test"]).await;
    assert!(text.contains("--parent-proxy must be") && !text.contains("secret"), "{text}");
}

#[tokio::test]
async fn a_taken_port_is_named() {
    seal();
    let _taken = TcpListener::bind(("0.0.0.0", ports::DNS.listening)).unwrap();
    assert!(complaint("", "control", &[]).await.contains(&ports::DNS.listening.to_string()));
}
