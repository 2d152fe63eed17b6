//! schemathesis calls the API from its OpenAPI document, and holds each answer against it.

use std::fs;

use rand::RngExt;
use rootnode_tests::{
    api::text,
    command::command,
    world::{KEY, World},
};

use crate::{api_keys::make_key, sample};

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
    response_headers_conformance,response_schema_conformance,negative_data_rejection,ignored_auth";

/// `known` are path parameters that exist, since a made-up id only ever meets a 404.
fn fuzz(world: &World, key: &str, known: &[(&str, &str)], flags: &[&str]) {
    let machine = &world.platform.machine;
    let config: String =
        known.iter().map(|(name, value)| format!("\"path.{name}\" = \"{value}\"\n")).collect();
    fs::write(machine.dir.join("schemathesis.toml"), format!("[parameters]\n{config}")).unwrap();
    let mut run = command("env", ["-C".as_ref(), machine.dir.as_os_str()]);
    run.args(["schemathesis", "run", "http://127.0.0.1:7080/openapi.json", "--checks", CHECKS])
        .args(["--header", &format!("X-Provisioner-Key: {key}")])
        .args(["--seed", &sample::rng().random::<u32>().to_string()])
        .args(["--max-examples", if sample::soak() { "50" } else { "4" }])
        .args(["--generation-database=none", "--max-redirects=0", "--request-timeout=120"])
        .args(["--suppress-health-check=all", "--no-color"])
        .args(flags);
    match machine.run(&run) {
        Ok(report) => println!("{report}"),
        Err(report) => panic!("{report}"),
    }
}

#[test]
fn no_call_gets_a_server_error_or_an_answer_that_breaks_the_document() {
    let world = World::new(&[]);
    let api = &world.api;
    let lab = api.create("ada", "lab");
    api.send("PUT", "/cohorts/class", r#"{"student_ids": ["ada"]}"#).expect(200);
    make_key(api, "class", "read");
    let known = [("id", text(&lab["environment_id"])), ("name", "class"), ("student_id", "ada")];
    let reader = make_key(api, "reader", "read");
    fuzz(&world, &reader, &known, &["--include-method=GET", "--phases=fuzzing"]);

    // The other routes answer 503 unless the host stays in service, so its own come last.
    let fleet_stays = "--exclude-name-regex=^(PUT|POST|DELETE) /hosts/";
    fuzz(
        &world,
        KEY,
        &known,
        &[fleet_stays, "--exclude-method=DELETE", "--phases=examples,fuzzing"],
    );
    let phases = if sample::soak() { "coverage,fuzzing,stateful" } else { "coverage" };
    fuzz(&world, KEY, &[], &[fleet_stays, "--phases", phases]);

    // Whatever address is made up for a host, the server dials only this world's own agent.
    world.platform.sql(&format!(
        "CREATE FUNCTION pin() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN NEW.endpoint := 'https://{}:7443'; RETURN NEW; END $$;
         CREATE TRIGGER pin BEFORE INSERT OR UPDATE ON lab_hosts FOR EACH ROW EXECUTE FUNCTION pin()",
        world.host().address
    ));
    let changes = fleet_stays.replace("exclude", "include");
    fuzz(&world, KEY, &[], &[&changes, "--phases=coverage,fuzzing"]);
    let host = [("id", world.host().id.as_str())];
    fuzz(&world, KEY, &host, &["--include-path-regex=^/hosts/", "--phases=fuzzing"]);
}
