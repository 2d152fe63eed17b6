//! What must hold after anything at all.

use std::collections::BTreeSet;

use rootnode_tests::{
    api::{items, text},
    wait::until_ok,
    world::{LabHost, World},
};
use serde_json::Value;

pub fn lab_id_of(environment: &Value) -> &str {
    text(&environment["container_name"]).strip_prefix("rootnode-lab-").unwrap()
}

/// The names that the lab's container, network, bridge and chain must have.
pub fn objects_of(environment: &Value) -> BTreeSet<String> {
    let id = lab_id_of(environment);
    ["rootnode-lab-", "rootnode-lab-net-", "rnl-", "ROOTNODE-ENV-"]
        .map(|p| format!("{p}{id}"))
        .into()
}

/// Waits until nothing is in flight, and the host has exactly what the database says.
#[track_caller]
pub fn wait_for_agreement(world: &World, case: &str) {
    until_ok(&format!("database and host to agree after {case}"), || {
        let busy = world.platform.sql(
            "SELECT lab_id FROM labs WHERE released_at IS NULL AND settled_generation < generation
             UNION SELECT lab_id FROM orphans",
        );
        anyhow::ensure!(busy.is_empty(), "{busy} is unsettled");
        let live = items(world.api.get("/environments"));
        let resting = |e: &Value| {
            let unsaved = e["error_code"] == "SAVE_FAILED";
            let status = text(&e["status"]);
            e["blocked_since"].is_null()
                && (unsaved || ["running", "suspended", "error"].contains(&status))
        };
        anyhow::ensure!(live.iter().all(resting), "{live:#?}");

        let warm = world.platform.sql(
            "SELECT json_build_object('container_name', 'rootnode-lab-' || lab_id, 'container_id', container_id,
                                      'lab_host_id', lab_host_id, 'status', 'running')
             FROM labs WHERE environment_id IS NULL AND released_at IS NULL",
        );
        let warm = warm.lines().map(|row| serde_json::from_str(row).unwrap());
        let labs: Vec<Value> =
            live.into_iter().chain(warm).filter(|e| e["container_id"].is_string()).collect();
        world.hosts.iter().try_for_each(|host| agrees(host, &labs))
    });
    assert_load_adds_up(world);
}

/// The running totals that placement reads are those of the labs themselves.
#[track_caller]
fn assert_load_adds_up(world: &World) {
    let differences = world.platform.sql(
        "SELECT lab_host_id, stays, admitted, warm, starting, sum(labs) FROM (
           TABLE host_load
           UNION ALL
           SELECT lab_host_id, goal <> 'absent', admitted, goal = 'running' AND environment_id IS NULL,
                  goal = 'running' AND ready_generation < generation, -1, -memory_mb, -milli_cpus
           FROM labs WHERE released_at IS NULL) both_sides
         GROUP BY 1, 2, 3, 4, 5 HAVING (sum(labs), sum(memory_mb), sum(milli_cpus)) <> (0, 0, 0)",
    );
    assert_eq!(differences, "");
}

fn agrees(host: &LabHost, labs: &[Value]) -> anyhow::Result<()> {
    let own = labs.iter().filter(|lab| lab["lab_host_id"] == host.id);
    let mut expected: BTreeSet<_> = own.clone().flat_map(objects_of).collect();
    for lab in own.clone() {
        let format = "--format={{range .Mounts}}volume-{{.Name}} {{end}}";
        let volumes = host.try_docker(&["inspect", format, text(&lab["container_id"])])?;
        expected.extend(volumes.split_whitespace().map(String::from));
    }
    let objects = host.objects();
    anyhow::ensure!(
        objects == expected,
        "{} has {objects:?}, and should have {expected:?}",
        host.id
    );

    let running =
        own.filter(|lab| lab["status"] == "running").map(|lab| text(&lab["container_name"]));
    let really = host.docker(&["ps", "--filter=name=rootnode-lab-", "--format={{.Names}}"]);
    anyhow::ensure!(running.collect::<BTreeSet<_>>() == really.lines().collect(), "{really} run");
    Ok(())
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
           ('error>resetting'), ('error>provisioning'), ('destroying>destroyed'),
           ('destroying>provisioning'), ('destroying>resetting')),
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
