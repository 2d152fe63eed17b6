//! Whether a host that is cut off slows another down.

use rootnode_tests::{api::items, world::World};

use crate::table::{FIXED, Table};

const ROUNDS: usize = 11;

pub fn run() {
    let mut world = World::new(&[]);
    world.grow_to(3);
    let (api, mut table) = (world.platform.start_server_on(7081), Table::default());
    (0..3).for_each(|number| drop(api.create(&number.to_string(), "lab")));
    let labs = items(api.get("/environments"));
    let on = |host: &str| {
        labs.iter().find(|lab| lab["lab_host_id"] == host).expect("a lab on each host")
    };
    for cut in [false, true] {
        world.partition(cut);
        api.no_wait().act(on("host-1"), if cut { "suspend" } else { "resume" }).expect(202);
        for action in ["suspend", "resume"].repeat(ROUNDS) {
            let route = format!("POST /environments/{{id}}/{action}");
            table.time(cut.into(), &route, FIXED, || api.act(on("host-2"), action).expect(200));
        }
    }
    table.print(["Three real hosts, two servers", "All whole", "Another cut off"]);
}
