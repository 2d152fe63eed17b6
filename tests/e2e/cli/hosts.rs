//! The commands that show hosts, and take them in and out of service.

use rootnode_tests::{api::text, image, wait::until, world::World};

use super::desk::Desk;

#[test]
fn a_host_is_added_drained_removed_and_written_off() {
    let world = World::new(&[]);
    let desk = Desk::at(&world.platform.machine);
    let lab = world.api.create("s", "lab");
    desk.refuses(2, "rootnode host set spare", "endpoint");
    assert_eq!(
        desk.json("host set spare --endpoint https://127.0.0.1:9 --display-name Spare")["display_name"],
        "Spare"
    );
    assert_eq!(desk.json("host set host-1 --max-labs 5")["capacity"]["labs"], 5);
    for (command, enabled, draining) in
        [("disable", false, false), ("drain", false, true), ("enable", true, false)]
    {
        let host = desk.json(&format!("host {command} host-1"));
        assert!(host["enabled"] == enabled && host["draining"] == draining, "{host}");
    }

    desk.refuses(8, "rootnode host remove spare", "--yes");
    desk.sh("rootnode host remove spare --yes");
    desk.refuses(4, "rootnode host remove host-1 --yes", "still has 1");
    desk.refuses(4, "rootnode host write-off host-1 --yes", "force");
    desk.sh("rootnode host write-off host-1 --force --yes");
    assert_eq!(world.api.read(&lab)["error_code"], "LAB_LOST");
    assert_eq!(desk.json("hosts"), serde_json::json!([]));
}

#[test]
fn an_image_name_that_docker_cannot_read_is_shown_and_hides_no_other() {
    let world = World::new(&[("typo", "image: Capital")]);
    let desk = Desk::at(&world.platform.machine);
    let host = || desk.json("hosts")[0].clone();
    let host = until("the problem", host, |host| host["image_problem"].is_string());
    let problem = text(&host["image_problem"]);
    assert!(problem.starts_with("Capital: Docker refused to inspect"), "{problem}");
    assert_eq!(host["images"], serde_json::json!([image::NAME]));
}
