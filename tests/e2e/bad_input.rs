//! Bad requests and bad config files each get an error that names the cause.

use std::fs;

use rootnode_tests::{
    api::{path, text},
    world::{KEY, World},
};
use serde_json::json;

const UNKNOWN: &str = "/environments/00000000-0000-4000-8000-000000000000";

#[test]
fn every_documented_route_needs_the_key() {
    let world = World::new(&[]);
    let document = world.api.get("/openapi.json");
    let mut routes = vec![("GET".to_owned(), "/openapi.json".to_owned())];
    for (path, methods) in document["paths"].as_object().unwrap() {
        routes.extend(
            methods.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone())),
        );
    }
    for route in [
        "POST /environments",
        "GET /environments",
        "GET /environments/{id}",
        "DELETE /environments/{id}",
        "POST /environments/{id}/reset",
        "POST /environments/{id}/suspend",
        "POST /environments/{id}/resume",
        "GET /environments/{id}/events",
        "GET /health",
    ] {
        assert!(routes.iter().any(|(method, path)| format!("{method} {path}") == route), "{route}");
    }
    let manual = include_str!("../../docs/api.md");
    for (method, path) in routes {
        assert!(
            manual.contains(&format!("`{method} {path}`")),
            "docs/api.md lacks {method} {path}"
        );
        let path = path.replace("/environments/{id}", UNKNOWN).replace(['{', '}'], "");
        for key in ["", "wrong", &KEY[1..], &KEY.to_uppercase(), &format!("{KEY}x")] {
            world
                .api
                .with("X-Provisioner-Key", key)
                .send(&method, &path, "")
                .problem(401, "UNAUTHORIZED");
        }
        if path.starts_with(UNKNOWN) {
            world
                .api
                .send(
                    &method,
                    &path,
                    if path.ends_with("extend") { r#"{"duration":"1h"}"# } else { "" },
                )
                .problem(404, "NOT_FOUND");
        }
    }
}

#[test]
fn a_bad_request_gets_a_problem_that_names_its_cause() {
    let world = World::new(&[]);
    let api = &world.api;
    let student = |id: &str| json!({ "student_id": id }).to_string();
    for (body, cause) in [
        (String::new(), "JSON object"),
        ("[\"s\"]".into(), "JSON object"),
        ("{".into(), "EOF"),
        ("{}".into(), "missing field `student_id`"),
        (r#"{"student_id": 7}"#.into(), "student_id: invalid type"),
        (r#"{"student_id": "s"} x"#.into(), "trailing"),
        (r#"{"student_id": "s", "colour": 1}"#.into(), "unknown field `colour`"),
        (r#"{"student_id": "\ud800"}"#.into(), "student_id"),
        (student(""), "student_id: must not be empty"),
        (student("  "), "student_id: must not be empty"),
        (student("a\0b"), "student_id: must not hold control characters"),
        (student(&"x".repeat(257)), "student_id: must be at most 256 bytes"),
    ] {
        let problem = api.send("POST", "/environments", &body).problem(400, "INVALID_REQUEST");
        assert!(text(&problem["detail"]).contains(cause), "{body}: {problem}");
    }
    api.send("POST", "/environments", &student(&"x".repeat(70_000))).problem(413, "BODY_TOO_LARGE");
    assert!(
        text(&api.try_create("s", "k9s").problem(422, "UNKNOWN_TEMPLATE")["detail"])
            .contains("one of: lab")
    );
    api.with("X-Actor", &"x".repeat(300)).try_create("s", "lab").problem(400, "INVALID_REQUEST");
    for query in
        ["student_id=%00", "student_id=", "studentid=s", "status=asleep", "limit=0", "after=x"]
    {
        api.send("GET", &format!("/environments?{query}"), "").problem(400, "INVALID_REQUEST");
    }
    api.send("GET", "/environments/not-an-id", "").problem(404, "NOT_FOUND");
    api.send("GET", "/environment", "").problem(404, "NO_SUCH_ROUTE");
    api.send("PUT", "/environments", "").problem(405, "METHOD_NOT_ALLOWED");
    assert_eq!(world.platform.sql("SELECT count(*) FROM environments"), "0");

    let odd = "Zoë'); DROP TABLE labs; -- $(id) <b>007";
    let lab = api.create(odd, "lab");
    assert_eq!(lab["student_id"], odd);
    api.send("GET", &path(&lab, "/logs?tail=0"), "").problem(400, "INVALID_REQUEST");
    api.destroy(&lab).expect(200);
    for action in ["reset", "suspend", "resume", "activity"] {
        let problem = api.act(&lab, action).problem(409, "ILLEGAL_TRANSITION");
        assert!(
            text(&problem["detail"]).contains("destroyed")
                && problem["environment_id"] == lab["environment_id"]
        );
    }
}

#[test]
fn bad_settings_stop_start_up_and_say_where() {
    let world = World::new(&[]);
    let (platform, host) = (&world.platform, world.host());
    platform.kill_server();
    let refusal =
        |command: &std::process::Command| platform.machine.run(command).unwrap_err().to_string();
    for (file, from, to, place) in [
        (
            "resource-policy.yaml",
            "memory_mb: 256",
            "memory_mb: 1",
            ["templates.lab.memory_mb", "line 4"],
        ),
        (
            "resource-policy.yaml",
            "reaper_interval",
            "reaper_intreval",
            ["`reaper_intreval`", "line 1"],
        ),
        (
            "lab-hosts.seed.yaml",
            "https://",
            "tcp://",
            ["hosts[0].endpoint: this is a Docker URL", "line 3"],
        ),
        ("lab-hosts.seed.yaml", "host-1", "Host 1", ["hosts[0].lab_host_id", "line 2"]),
    ] {
        let good = fs::read_to_string(platform.config(file)).unwrap();
        fs::write(platform.config(file), good.replace(from, to)).unwrap();
        let error = refusal(&platform.program("serve"));
        assert!(
            error.contains(&format!("{file}: ")) && place.iter().all(|part| error.contains(part)),
            "{error}"
        );
        // As Notepad saves it.
        fs::write(platform.config(file), format!("\u{feff}{}", good.replace('\n', "\r\n")))
            .unwrap();
    }
    assert!(refusal(platform.program("serve").env_remove("ROOTNODE_KEY")).contains("no API key"));
    assert!(
        refusal(platform.program("serve").env("ROOTNODE_KEY", "short")).contains("at least 16")
    );
    platform.start_server().wait_until_healthy();

    let refusal = |name, value| {
        let mut agent = host.program("serve");
        host.machine
            .run(agent.args(["--listen", "127.0.0.1:0"]).env(name, value))
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("ROOTNODE_INSTALLATION", "second").contains("another labhost-agent"));
    host.kill_agent();
    assert!(
        refusal("ROOTNODE_SUBNET_POOL", "192.168.0.0/16")
            .contains("overlaps 192.168.77.21/24 on eth0")
    );
    assert!(refusal("ROOTNODE_HOST_ID", "host-9").contains("host-host-9.crt"));
}
