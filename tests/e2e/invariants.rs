//! What must hold after anything at all.

use std::collections::BTreeSet;

use rootnode_tests::{
    api::{items, text},
    wait::until_ok,
    world::World,
};
use serde_json::{Value, json};

/// The names that the lab's container, network, bridge and chain must have.
pub fn objects_of(environment: &Value) -> BTreeSet<String> {
    let id = text(&environment["container_name"]).strip_prefix("rootnode-lab-").unwrap();
    ["rootnode-lab-", "rootnode-lab-net-", "rnl-", "ROOTNODE-ENV-"]
        .map(|p| format!("{p}{id}"))
        .into()
}

/// Waits until nothing is in flight, and the host has exactly what the database says.
#[track_caller]
pub fn wait_for_agreement(world: &World, case: &str) {
    until_ok(&format!("database and host to agree after {case}"), || {
        let host = world.host();
        let busy = world.platform.sql(
            "SELECT lab_id FROM labs WHERE released_at IS NULL AND settled_generation < generation
             UNION SELECT lab_id FROM orphans",
        );
        anyhow::ensure!(busy.is_empty(), "{busy} is unsettled");
        let live = items(world.api.get("/environments"));
        let resting = |e: &Value| ["running", "suspended", "error"].contains(&text(&e["status"]));
        anyhow::ensure!(live.iter().all(resting), "{live:#?}");

        let housed = live.iter().filter(|e| e["container_id"].is_string());
        let mut expected: BTreeSet<_> = housed.clone().flat_map(objects_of).collect();
        for mounts in housed.map(|e| host.inspect(e)["Mounts"].take()) {
            expected.extend(
                items(mounts).iter().map(|mount| format!("volume-{}", text(&mount["Name"]))),
            );
        }
        let warm = world
            .platform
            .sql("SELECT lab_id FROM labs WHERE environment_id IS NULL AND released_at IS NULL");
        let warm: Vec<_> = warm
            .lines()
            .map(
                |id| json!({ "container_name": format!("rootnode-lab-{id}"), "status": "running" }),
            )
            .collect();
        expected.extend(warm.iter().flat_map(objects_of));
        let objects = host.objects();
        anyhow::ensure!(
            objects == expected,
            "the host has {objects:?}, and should have {expected:?}"
        );

        let running = live
            .iter()
            .chain(&warm)
            .filter(|e| e["status"] == "running")
            .map(|e| text(&e["container_name"]));
        let really = host.docker(&["ps", "--filter=name=rootnode-lab-", "--format={{.Names}}"]);
        anyhow::ensure!(
            running.collect::<BTreeSet<_>>() == really.lines().collect(),
            "{really} run"
        );
        Ok(())
    });
}

/// Every audit trail is an unbroken path through the documented states, which ends at the
/// environment's status, and no student's environments overlap.
#[track_caller]
pub fn assert_legal_history(world: &World) {
    let faults = world.platform.sql(
        "WITH edges (edge) AS (VALUES
           ('>requested'), ('requested>provisioning'), ('provisioning>running'), ('provisioning>error'),
           ('running>resetting'), ('running>suspended'), ('running>error'), ('resetting>running'),
           ('resetting>error'), ('suspended>running'), ('suspended>resetting'), ('suspended>error'),
           ('error>resetting'), ('error>provisioning'), ('destroying>destroyed')),
         steps AS (
           SELECT id, environment_id, student_id, status, detail->>'from' AS old, detail->>'to' AS new,
                  lag(detail->>'to') OVER own AS before, lead(id) OVER own AS next,
                  lag(detail->>'to') OVER (PARTITION BY student_id ORDER BY id) AS students_last
           FROM environment_events JOIN environments USING (environment_id)
           WHERE detail ? 'to' WINDOW own AS (PARTITION BY environment_id ORDER BY id))
         SELECT * FROM steps
         WHERE old IS DISTINCT FROM before
            OR next IS NULL AND new <> status::text
            OR new = 'requested' AND students_last <> 'destroyed'
            OR NOT (concat(old, '>', new) IN (SELECT edge FROM edges)
                    OR new = 'destroying' AND old NOT LIKE 'destroy%')",
    );
    assert_eq!(faults, "");
}
