//! Who may talk to an agent, and which agent the server believes.

use std::time::{Duration, SystemTime};

use rootnode_certs::{Authority, Role};
use rootnode_tests::{
    api::text,
    wait::until,
    world::{World, tomorrow},
};
use serde_json::{Value, json};

use crate::{
    invariants::lab_id_of,
    manual::{self, as_operator},
};

pub fn call(world: &World, method: &str, request: &Value) -> Value {
    let script = format!(
        "grpcurl -cacert $AGENT_CA -cert $AGENT_CLIENT_CERT -key $AGENT_CLIENT_KEY -d '{request}' \
         $AGENT_ADDR rootnode.labhost.v1.LabHost/{method}"
    );
    serde_json::from_str(&as_operator(world, &script).unwrap()).unwrap()
}

#[test]
fn the_documented_grpcurl_lines_list_and_call_the_agent() {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    let output = as_operator(
        &world,
        &manual::blocks("operations.md", "Ask an agent with grpcurl", "sh").concat(),
    )
    .unwrap();
    for expected in [
        "grpc.health.v1.Health\nrootnode.labhost.v1.Certificate\nrootnode.labhost.v1.LabHost",
        "rpc Apply",
        "\"SERVING\"",
        "\"hostId\": \"host-1\"",
        text(&lab["container_id"]),
        "stand-in lab: ready",
    ] {
        assert!(output.contains(expected), "{expected} is not in\n{output}");
    }
}

#[test]
fn the_agent_serves_only_a_valid_controller_of_its_own_ca() {
    let world = World::new(&[]);
    let (pki, foreign) = (world.pki(), world.pki().join("foreign"));
    let (ca, other_ca) =
        (Authority::open(&pki).unwrap(), Authority::create(&foreign, tomorrow()).unwrap());
    let yesterday = SystemTime::now() - Duration::from_secs(86400);
    ca.issue(&Role::Controller, &[], yesterday).unwrap().save(&pki, "expired").unwrap();
    ca.issue(&Role::Host("host-2".parse().unwrap()), &[], tomorrow())
        .unwrap()
        .save(&pki, "other-host")
        .unwrap();
    other_ca.issue(&Role::Controller, &[], tomorrow()).unwrap().save(&pki, "other-ca").unwrap();
    let describe = |stem: &str| {
        let identity = match stem {
            "" => String::new(),
            _ => format!("-cert {0}.crt -key {0}.key", pki.join(stem).display()),
        };
        let script = format!(
            "grpcurl -connect-timeout 3 -cacert $AGENT_CA {identity} $AGENT_ADDR rootnode.labhost.v1.LabHost/Describe"
        );
        as_operator(&world, &script)
    };

    for (stem, reason) in [
        ("", "no certificates"),
        ("expired", "expired"),
        ("other-host", "does not allow extended key usage for client authentication"),
        ("other-ca", "BadSignature"),
    ] {
        assert!(describe(stem).is_err(), "{stem}");
        until("the refusal", || world.host().machine.log("agent"), |log| log.contains(reason));
    }
    assert!(as_operator(&world, "grpcurl -connect-timeout 3 -plaintext $AGENT_ADDR list").is_err());
    assert!(describe("controller").unwrap().contains("host-1"));
}

#[test]
fn the_server_refuses_an_agent_that_is_not_the_host_it_dialled() {
    let world = World::new(&[]);
    // The certificate also names the very address that is dialled, which must not be enough.
    world.platform.sql(
        "UPDATE lab_hosts SET enabled = false;
         INSERT INTO lab_hosts SELECT 'host-2', '', endpoint, tls_ca_path, tls_cert_path, tls_key_path FROM lab_hosts;
         INSERT INTO lab_hosts VALUES ('host-3', '', 'tcp://127.0.0.1:2376')",
    );
    for (host, cause) in
        [(1, "not valid for name \"host-2.host.rootnode.internal\""), (2, "Docker URL")]
    {
        let problem = || world.api.get("/hosts")[host]["problem"].take();
        until(cause, problem, |problem| problem.as_str().is_some_and(|said| said.contains(cause)));
    }
    let refused = world.api.try_create("s", "lab");
    assert_eq!(refused.headers["retry-after"], "5");
    refused.problem(503, "NO_HOST_AVAILABLE");
    world.api.send("GET", "/health", "").problem(503, "NO_HOST_AVAILABLE");
    assert_eq!(world.api.get("/environments?include_destroyed=true"), json!([]));
}

#[test]
fn the_agent_refuses_an_old_generation_and_never_revives_a_lab() {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    let id = lab_id_of(&lab);
    let spec: Value = serde_json::from_str(&world.platform.sql("SELECT spec FROM labs")).unwrap();
    let apply = |id: &str, generation: u32| {
        let wanted = json!({ "lab_id": id, "generation": generation, "target": "TARGET_RUNNING", "spec": spec });
        call(&world, "Apply", &json!({ "labs": [wanted] }))["rejected"][0]["reason"].clone()
    };
    assert_eq!(apply(id, 1), Value::Null);
    world.api.destroy(&lab).expect(200);
    world.host().reconfigure_agent(&[]);
    assert_eq!(apply(id, 1), "this host is already at generation 2");
    assert_eq!(apply(id, 3), "the lab was removed, and its id is never reused");
    assert!(text(&apply("../../x", 1)).contains("lab id"));
    assert_eq!(call(&world, "ListLabs", &json!({})), json!({}));
}
