//! Many requests at once, and many labs.

use std::collections::BTreeSet;

use rootnode_tests::{
    api::{at_once, items, text},
    world::World,
};

use crate::invariants::objects_of;

#[test]
fn fifty_creates_for_one_student_on_two_servers_make_one_environment() {
    let world = World::new(&[]);
    let servers = [world.api.clone(), world.platform.start_server_on(7081)];
    let replies = at_once(50, |number| servers[number % 2].try_create("eager", "lab"));
    let (created, refused): (Vec<_>, Vec<_>) =
        replies.into_iter().partition(|reply| reply.status == 201);
    assert_eq!((created.len(), refused.len()), (1, 49));
    let lab = &created[0].body;
    for reply in refused {
        assert_eq!(
            reply.problem(409, "ENVIRONMENT_EXISTS")["environment_id"],
            lab["environment_id"]
        );
    }
    assert_eq!(world.platform.sql("SELECT count(*) FROM environments"), "1");
    assert_eq!(world.host().objects(), objects_of(lab));
}

#[test]
fn a_hundred_labs_run_on_one_host_and_are_listed_in_pages() {
    let world = World::new(&[]);
    let (api, host) = (&world.api, world.host());
    let replies = at_once(100, |number| api.try_create(&format!("student {number}"), "lab"));
    let labs: Vec<_> = replies.into_iter().map(|reply| reply.expect(201)).collect();
    assert_eq!(host.docker(&["ps", "--quiet"]).lines().count(), 100);
    assert_eq!(host.objects(), labs.iter().flat_map(objects_of).collect());
    for field in ["network_subnet", "routing_token"] {
        assert_eq!(labs.iter().map(|lab| text(&lab[field])).collect::<BTreeSet<_>>().len(), 100);
    }
    for reply in at_once(100, |number| api.act(&labs[number], "probe")) {
        assert_eq!(reply.expect(200)["health"], "healthy");
    }

    let (mut next, mut pages) =
        (Some("/environments?status=running&limit=40".to_owned()), Vec::new());
    while let Some(path) = next {
        let page = api.send("GET", &path, "");
        let link = page.headers.get("link").map(|link| link.to_str().unwrap());
        next = link.map(|link| link.strip_suffix(">; rel=\"next\"").unwrap()[1..].to_owned());
        pages.push(items(page.expect(200)));
    }
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [40, 40, 20]);
    assert_eq!(
        pages.iter().flatten().map(|lab| text(&lab["student_id"])).collect::<BTreeSet<_>>().len(),
        100
    );

    at_once(100, |number| api.no_wait().destroy(&labs[number]).expect(202));
    labs.iter().for_each(|lab| drop(api.wait_for(lab, "status", "destroyed")));
    assert_eq!(host.objects(), BTreeSet::new());
}
