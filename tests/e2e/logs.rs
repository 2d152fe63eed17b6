//! JSON logs, and a request's id on its way to the agent.

use rootnode_tests::{
    api::{path, text},
    wait::until,
    world::{Machine, World},
};
use serde_json::Value;

const JSON: (&str, &str) = ("ROOTNODE_LOG_FORMAT", "json");

/// Waits for a line with this message that names the request, itself or in a span.
#[track_caller]
fn wait_for_line(machine: &Machine, log: &str, message: &str, request: &str) {
    let matches = |line: Value| {
        let mut places = line["spans"].as_array().into_iter().flatten().chain([&line]);
        line["message"] == message && places.any(|place| place["request_id"] == request)
    };
    let found = |log: &String| log.lines().flat_map(serde_json::from_str).any(matches);
    until(&format!("{message} for {request}"), || machine.log(log), found);
}

#[test]
fn a_request_id_follows_a_call_through_another_server_to_the_agent() {
    let world = World::new(&[("warm", "warm: 1"), ("kept", "keep: [/data]")]);
    let (platform, host) = (&world.platform.machine, &world.host().machine);
    world.host().reconfigure_agent(&[JSON]);
    // The first server holds the host's lease, so the id can only arrive through PostgreSQL.
    let api = world.platform.start_server_with(7082, &[JSON]);
    api.wait_until_healthy();
    let call = |id| api.with("X-Request-Id", id);

    let created = call("cold-1").try_create("student-ada", "kept");
    assert_eq!(created.header("x-request-id"), "cold-1");
    let lab = created.expect(201);
    wait_for_line(platform, "server-7082", "provision_requested", "cold-1");
    wait_for_line(platform, "server-7082", "answered", "cold-1");
    wait_for_line(host, "agent", "the lab is ready", "cold-1");
    // Each of these goes on only after a save, long after its transaction.
    call("reset-1").act(&lab, "reset").expect(200);
    wait_for_line(host, "agent", "the lab is ready", "reset-1");
    let destroyed = call("not an id").send("DELETE", &path(&lab, ""), "");
    let made_up = destroyed.header("x-request-id");
    made_up.parse::<uuid::Uuid>().unwrap();
    wait_for_line(host, "agent", "the lab is removed", made_up);

    until("a warm lab", || api.get("/pools"), |pools| pools[2]["ready"] == 1);
    call("warm-1").create("student-bo", "warm");
    wait_for_line(host, "agent", "accepted", "warm-1");
    call("class-1").send("PUT", "/cohorts/class", r#"{"student_ids": ["student-cy"]}"#).expect(200);
    wait_for_line(host, "agent", "the lab is ready", "class-1");
    let refused =
        call("no-key").with("X-Provisioner-Key", "").send("GET", "/students/student-ada/work", "");
    assert_eq!(refused.header("x-request-id"), "no-key");
    wait_for_line(platform, "server-7082", "answered", "no-key");

    platform.stop("server-7082", nix::sys::signal::Signal::SIGTERM);
    let log = platform.log("server-7082");
    assert!(!log.contains("student-") && !log.contains(text(&lab["routing_token"])));
    for line in log.lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        assert!(line["timestamp"].is_string() && line["level"] != "ERROR", "{line}");
    }

    let mut server = world.platform.program("serve");
    let mut fails = |format| platform.run(server.env(JSON.0, format)).unwrap_err().to_string();
    assert!(fails("json").contains(r#""level":"ERROR","message":"listening on 127.0.0.1:7080"#));
    assert!(fails("xml").contains("must be text or json"));
}
