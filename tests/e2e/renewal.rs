//! Certificates that renew, and the rotation of their CA, with a student at work throughout.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rootnode_certs::{Authority, Renewal, Role, tls::Files};
use rootnode_tests::{
    wait::{until, until_ok},
    world::{Socket, Visitor, World, converse},
};
use serde_json::Value;

use crate::manual;

/// Each program has a directory of its own, and only the first server's has the CA's key.
struct Fleet {
    world: World,
    /// The server's, the host's and the gateway's.
    ends: [(Files, Role); 3],
    lab: Value,
    visitor: Visitor,
    shell: Socket,
    /// How often the server had connected to the host when the shell was opened.
    connections: usize,
}

fn reissue(world: &World, dir: &Path, role: &Role, expires: SystemTime) -> (Files, Role) {
    let files = Files::in_dir(dir, role);
    let _ = (fs::remove_file(&files.certificate), fs::remove_file(&files.key));
    let ca = Authority::open(&world.pki()).unwrap();
    ca.issue(role, &[], expires).unwrap().save(dir, &role.file_stem()).unwrap();
    if !files.ca.exists() {
        fs::copy(world.pki().join("ca.crt"), &files.ca).unwrap();
    }
    (files, role.clone())
}

fn dir(files: &Files) -> PathBuf {
    files.ca.with_file_name("")
}

impl Fleet {
    fn new(lifetime: Duration) -> Self {
        let world = World::new(&[]);
        let lab = world.api.create("s", "lab");
        world.gateway_program();
        world.platform.kill_server();
        let ends = [
            (world.pki(), Role::Controller),
            (world.host().file("pki"), Role::Host("host-1".parse().unwrap())),
            (world.platform.machine.dir.join("gateway-pki"), Role::Gateway),
        ]
        .map(|(dir, role)| reissue(&world, &dir, &role, SystemTime::now() + lifetime));
        world.host().reconfigure_agent(&[("ROOTNODE_PKI_DIR", dir(&ends[1].0).to_str().unwrap())]);
        let before = world.connections();
        world.platform.start_server();
        let visitor = world.start_gateway(&["--pki-dir", dir(&ends[2].0).to_str().unwrap()]);
        let connections = until("the host", || world.connections(), |now| *now > before);
        let visitor = visitor.enter(&lab);
        let mut shell = visitor.websocket("/shell-ws").unwrap();
        converse(&mut shell, "kept=4; echo $((kept * 10))", "40");
        Self { world, ends, lab, visitor, shell, connections }
    }

    /// New work succeeds at the first try, and neither the shell nor the watch was ever cut.
    #[track_caller]
    fn assert_at_work(&mut self) {
        let api = &self.world.api;
        let other = api.create("other", "lab");
        self.visitor.with("Cookie", "").enter(&other).get("/").expect(200);
        api.destroy(&other).expect(200);
        self.visitor.get("/").expect(200);
        converse(&mut self.visitor.websocket("/shell-ws").unwrap(), "echo $((6 * 7))", "42");
        converse(&mut self.shell, "echo $((kept * 11))", "44");
        assert_eq!(api.read(&self.lab)["container_id"], self.lab["container_id"]);
        assert_eq!(self.world.connections(), self.connections);
    }
}

#[test]
fn the_fleet_works_through_ten_lifetimes() {
    let lifetime = Duration::from_secs(if crate::sample::soak() { 30 } else { 12 });
    let mut fleet = Fleet::new(lifetime);
    fleet.world.platform.start_server_on(7090);
    let keys =
        |fleet: &Fleet| fleet.ends.each_ref().map(|(files, _)| fs::read(&files.key).unwrap());
    for _ in 0..10 {
        let (before, end) = (keys(&fleet), SystemTime::now() + lifetime);
        fleet.assert_at_work();
        let page = || (fleet.visitor.get("/").expect(200), SystemTime::now()).1;
        until("the end of a lifetime", page, |now| *now > end);
        assert!(keys(&fleet).iter().zip(&before).all(|(new, old)| new != old));
    }
    fleet.assert_at_work();
    for (files, _) in &fleet.ends {
        // The first was issued up to a time, in whole seconds, and so may have been one short.
        let now = files.leaf().unwrap().lifetime;
        assert!(now <= lifetime && lifetime - now <= Duration::from_secs(1), "{now:?}");
    }
}

#[test]
fn the_documented_rotation_replaces_the_ca_under_a_running_lab() {
    let mut fleet = Fleet::new(Duration::from_secs(3600));
    let (pki, stolen) = (fleet.world.pki(), fleet.world.host().file("stolen"));
    reissue(&fleet.world, &stolen, &Role::Controller, rootnode_tests::world::tomorrow());
    let [host, gateway] = [1, 2].map(|end| dir(&fleet.ends[end].0).display().to_string());
    let frame = format!(
        "PATH=/run/bin:$PATH pki={} ROOTNODE_CONFIG_DIR={}; export ROOTNODE_CONFIG_DIR
         hand_out() {{ cp $pki/ca.crt {host}; cp $pki/ca.crt {gateway}; }}\n",
        pki.display(),
        fleet.world.platform.config("").display(),
    );
    let describe = format!(
        "grpcurl -connect-timeout 3 -cacert $AGENT_CA -cert {0}/controller.crt -key {0}/controller.key \
         -servername host-1.host.rootnode.internal $AGENT_ADDR rootnode.labhost.v1.LabHost/Describe",
        stolen.display()
    );
    let steps = manual::blocks("certificates.md", "Rotate the CA", "sh");
    let [trust, sign, check, check_gateway, forget] = &steps[..] else { panic!("{steps:?}") };
    let run =
        |fleet: &Fleet, step: &str| manual::as_operator(&fleet.world, &format!("{frame}{step}"));
    let check_gateway = format!("pki={gateway}\n{check_gateway}");

    run(&fleet, trust).unwrap();
    fleet.assert_at_work();
    assert!(
        run(&fleet, check).unwrap().contains("older CA") && run(&fleet, &check_gateway).is_err()
    );
    run(&fleet, sign).unwrap();
    fleet.assert_at_work();
    until("renewal", || run(&fleet, check).unwrap(), String::is_empty);
    until_ok("the gateway's renewal", || run(&fleet, &check_gateway));
    run(&fleet, &describe).unwrap();
    run(&fleet, forget).unwrap();
    fleet.assert_at_work();
    assert!(run(&fleet, &describe).is_err());
    assert_eq!(fs::read_to_string(pki.join("ca.crt")).unwrap().matches("BEGIN").count(), 1);
}

#[test]
fn after_expiry_the_server_mends_itself_and_a_host_is_issued_again() {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    let host = Role::Host("host-1".parse().unwrap());
    world.platform.kill_server();
    // The agent has to start within this, since it refuses a certificate that has expired.
    let soon = || SystemTime::now() + Duration::from_secs(10);
    let (files, _) = reissue(&world, &world.pki(), &host, soon());
    world.host().reconfigure_agent(&[]);
    let (own, _) = reissue(&world, &world.pki(), &Role::Controller, soon());
    // A certificate is good through the whole of its last second.
    let valid = || [files.server(&host).is_ok(), own.verify_caller(&Role::Controller).is_ok()];
    until("expiry", valid, |valid| *valid == [false; 2]);
    let expired = fs::read(&files.certificate).unwrap();

    world.platform.start_server();
    until_ok("the server's own renewal", || own.verify_caller(&Role::Controller));
    let problem = || world.api.get("/hosts")[0]["problem"].to_string();
    until("the refusal", problem, |problem| problem.contains("certificate expired"));
    assert_eq!(fs::read(&files.certificate).unwrap(), expired);

    let steps = manual::blocks("certificates.md", "After an expiry", "sh").concat();
    let frame = format!("PATH=/run/bin:$PATH pki={} id=host-1", world.pki().display());
    manual::as_operator(&world, &format!("{frame}\n{steps}")).unwrap();
    world.api.wait_until_healthy();
    assert_eq!(world.api.act(&lab, "probe").expect(200)["container_id"], lab["container_id"]);
}

#[test]
fn the_gateways_database_role_alone_gets_no_certificate() {
    let world = World::new(&[]);
    world.gateway_program();
    let files = Files::in_dir(&world.pki(), &Role::Gateway);
    // A certificate is public, and a thief may have seen an earlier request's proof too.
    let seen = Renewal::begin().unwrap().signed(&files).unwrap();
    let bytes = |bytes: &[u8]| {
        format!("'\\x{}'", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    };
    let as_thief =
        |statement: &str| world.platform.sql_as(&world.gateway_database_url(), statement).unwrap();
    let [held, wanted, proof] =
        [&seen.certificate, Renewal::begin().unwrap().request(), &seen.proof].map(bytes);
    let ask = || as_thief(&format!("SELECT * FROM gateway_renew({held}, {wanted}, {proof})"));
    let answer = until("a verdict", ask, |answer| !answer.is_empty());
    assert_eq!(answer, "|it is not signed with the certificate's key");

    as_thief("SELECT gateway_renew(int4send(n), '', '') FROM generate_series(1, 500) n");
    assert_eq!(world.platform.sql("SELECT count(*) FROM certificate_requests"), "64");
}
