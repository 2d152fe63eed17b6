//! What the gateway's certificate and database role are good for, and its TLS towards browsers.

use std::fs;

use rootnode_tests::{
    api::text,
    wait::{until, until_ok},
    world::{World, lab_hostname},
};

use crate::{invariants::lab_id_of, manual::as_operator};

#[test]
fn the_gateways_certificate_opens_tunnels_to_running_labs_and_nothing_else() {
    let world = World::new(&[]);
    world.gateway_program();
    let lab = world.api.create("s", "lab");
    let id = lab_id_of(&lab);
    let call = |role: &str, method: &str, request: &str| {
        let script = format!(
            "grpcurl -cacert $AGENT_CA -cert {0}.crt -key {0}.key -import-path {1}/../proto \
             -proto labhost.proto -proto tunnel.proto -d '{request}' $AGENT_ADDR rootnode.labhost.v1.{method}",
            world.pki().join(role).display(),
            env!("CARGO_MANIFEST_DIR"),
        );
        as_operator(&world, &script).unwrap_or_else(|error| error.to_string())
    };
    let named = format!(r#"{{"lab_id": "{id}"}}"#);
    assert!(call("controller", "LabHost/Logs", &named).contains("stand-in lab: ready"));
    for method in ["Describe", "Apply", "ListLabs", "Watch", "Probe", "Logs"] {
        let answer = call("gateway", &format!("LabHost/{method}"), "{}");
        assert!(answer.contains("PermissionDenied"), "{method}: {answer}");
    }

    // In base64, "?\r\n\r\n" goes in, and an answer that starts with "HTTP/1" comes out.
    let tunnel = |id: &str| {
        call("gateway", "Tunnel/Open", &format!(r#"{{"lab_id": "{id}", "data": "Pw0KDQo="}}"#))
    };
    assert!(tunnel(id).contains("SFRUUC8x"));
    assert!(tunnel(&format!("{}:80", text(&lab["internal_ip"]))).contains("InvalidArgument"));
    assert!(tunnel("aaaaaaaaaaa").contains("not running"));
    world.api.act(&lab, "suspend").expect(200);
    assert!(tunnel(id).contains("not running"));
}

#[test]
fn the_gateways_database_role_reads_and_writes_no_table() {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    world.start_gateway(&[]).enter(&lab).get("/").expect(200);
    let psql = |url: &str, statement: &str| world.platform.sql_as(url, statement);
    let url = world.gateway_database_url();
    let routes = format!("SELECT * FROM gateway_routes('{{{}}}')", text(&lab["environment_id"]));
    let route = psql(&url, &routes).unwrap();
    assert!(route.contains("running") && !route.contains(text(&lab["routing_token"])));
    let granted = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public' AND has_table_privilege(
                   format('%I.%I', schemaname, tablename), 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER')";
    assert_eq!(psql(&url, granted).unwrap(), "0");
    for statement in ["TABLE environments", "SELECT restart_clock(gen_random_uuid())"] {
        world.platform.sql(statement);
        assert!(psql(&url, statement).unwrap_err().to_string().contains("permission denied"));
    }

    // An owner who may not make roles can migrate, and a role without the grant gets no route.
    world.platform.sql("CREATE ROLE plain LOGIN PASSWORD 'plain'");
    world.platform.sql("CREATE DATABASE plain OWNER plain");
    let mut server = world.platform.program("serve");
    server.env("DATABASE_URL", "postgres://plain:plain@127.0.0.1/plain");
    fs::write(world.platform.config("lab-hosts.seed.yaml"), "hosts: []").unwrap();
    world.platform.machine.start("server-plain", server.arg("--listen=127.0.0.1:7090"));
    until_ok("the migration", || psql("postgres://plain:plain@127.0.0.1/plain", &routes));
    let mut ungranted = world.gateway_program();
    ungranted.env("ROOTNODE_GATEWAY_DATABASE_URL", "postgres://plain:plain@127.0.0.1/rootnode");
    let error = world.platform.machine.run(ungranted.arg("--listen=127.0.0.1:7091")).unwrap_err();
    assert!(error.to_string().contains("permission denied for function gateway_routes"), "{error}");
}

#[test]
fn tls_is_served_from_files_that_reload() {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    let (machine, host) = (&world.platform.machine, lab_hostname(&lab));
    let dir = machine.dir.display();
    machine.sh(&format!(
        "cd {dir}; for name in old new; do
           openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -out $name.crt \
             -keyout $name.key -addext 'subjectAltName=DNS:*.lab.localhost'
         done; cp old.crt live.crt; cp old.key live.key"
    ));
    let files = [format!("--tls-cert={dir}/live.crt"), format!("--tls-key={dir}/live.key")];
    world.start_gateway(&[&files[0], &files[1], "--gateway-url=https://lab.localhost:7081"]);
    let fetch_with = |trusted: &str, flags: &str| {
        machine.try_sh(&format!(
            "curl -fsS {flags} --cacert {dir}/{trusted}.crt --resolve {host}:127.0.0.1 -H 'X-Routing-Token: {}' https://{host}/",
            text(&lab["routing_token"])
        ))
    };
    let fetch = |trusted| fetch_with(trusted, "");
    assert!(fetch("old").unwrap().contains("Stand-in lab") && fetch("new").is_err());
    fetch_with("old", "--tls-max 1.2").unwrap();

    machine.sh(&format!("cd {dir}; cp new.crt live.crt"));
    until("the mismatch", || world.logs(), |logs| logs.contains("last good certificate"));
    fetch("old").unwrap();
    machine.sh(&format!("cd {dir}; cp new.key live.key"));
    until_ok("the new certificate", || fetch("new"));
}
