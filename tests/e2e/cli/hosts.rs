//! The commands that take hosts in and out of service.

use rootnode_tests::world::World;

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
