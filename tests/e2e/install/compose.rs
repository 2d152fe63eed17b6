//! The compose file, as far as it can be checked with no image registry.

use rootnode_tests::command::{command, run};

#[test]
fn the_compose_file_is_valid_and_has_no_default_secret() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/container/compose.yaml");
    let needed = ["ROOTNODE_KEY", "DATABASE_PASSWORD", "GATEWAY_PASSWORD", "ROOTNODE_GATEWAY_URL"];
    let empty = tempfile::NamedTempFile::new().unwrap();
    let config = |without: &str| {
        let mut compose = command("docker-compose", ["-f", file, "--env-file"]);
        compose.arg(empty.path()).arg("config");
        run(compose.envs(needed.map(|name| (name, "given"))).env_remove(without))
    };
    assert!(config("NOTHING").unwrap().contains("postgres://rootnode_gateway:given@"));
    for name in needed {
        assert!(config(name).unwrap_err().to_string().contains(&format!("set {name} in .env")));
    }
}
