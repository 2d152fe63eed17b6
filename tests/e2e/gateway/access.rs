//! Who gets into a lab, and what the lab gets out of it.

use rootnode_tests::{
    api::{path, text},
    wait::until,
    world::{GATEWAY_URL, KEY, SENTINEL, World, converse, lab_hostname},
};

use super::{read_to_close, read_until};

#[test]
fn one_students_cookie_token_or_page_gets_nothing_from_anothers_lab() {
    let world = World::new(&[]);
    let gateway = world.start_gateway(&[]);
    let [a, b] = ["a", "b"].map(|student| world.api.create(student, "lab"));
    let (as_a, as_b) = (gateway.enter(&a), gateway.enter(&b));
    let script =
        |lab: &serde_json::Value| gateway.with("X-Routing-Token", text(&lab["routing_token"]));
    as_b.send("POST", "/api/progress", "b's work").expect(204);
    assert_eq!(script(&b).at(&b).get("/api/progress").expect(200), "b's work");
    assert_eq!(as_a.get("/api/progress").expect(200), "");
    as_b.with("Origin", &format!("http://{}", lab_hostname(&b))).websocket("/shell-ws").unwrap();

    let guess = "A".repeat(43);
    let guessed_cookie = gateway.with("Cookie", &format!("__Host-rootnode={guess}"));
    for stranger in
        [&gateway, &as_a, &script(&a), &gateway.with("X-Routing-Token", &guess), &guessed_cookie]
    {
        stranger.at(&b).get("/api/progress").problem(401, "LINK_NEEDED");
        assert_eq!(stranger.at(&b).websocket("/shell-ws").err(), Some(401));
    }
    // B's own browser, which has B's cookie, while it shows A's page.
    let a_origin = format!("http://{}", lab_hostname(&a));
    for (name, value) in
        [("Origin", &*a_origin), ("Sec-Fetch-Site", "same-site"), ("Referer", &a_origin)]
    {
        as_b.with(name, value).get("/api/progress").problem(403, "FOREIGN_ORIGIN");
        assert_eq!(as_b.with(name, value).websocket("/shell-ws").err(), Some(403));
    }

    for token in [&*guess, "", "%00", "'--", &"a".repeat(9000), text(&b["environment_id"])] {
        gateway.open(&format!("{GATEWAY_URL}/open/{token}")).problem(404, "UNKNOWN_LINK");
    }
    let own = lab_hostname(&b);
    for host in [
        "127.0.0.1:7080",
        text(&b["internal_ip"]),
        &format!("x.{own}"),
        &format!("{own}.example"),
        &own.replace("7081", "7080"),
        &own.replace('-', ""),
    ] {
        as_b.with("Host", host).get("/api/progress").problem(404, "UNKNOWN_LINK");
    }
    let raw = |visitor: &rootnode_tests::world::Visitor, method, target: &str| {
        read_to_close(visitor.with("Connection", "close").begin(method, target))
    };
    assert!(raw(&as_b, "GET", "/api/progress").contains("b's work"));
    assert!(raw(&as_a.with("host", &own), "GET", "/api/progress").contains("UNKNOWN_LINK"));
    assert!(raw(&as_a, "GET", &format!("http://{own}/api/progress")).contains("UNSUPPORTED"));

    // The management API answers its key, but not by way of the gateway.
    world.api.get("/environments");
    let admin = as_a.with("X-Provisioner-Key", KEY);
    assert_eq!(admin.get("/environments").expect(404), "");
    admin.open(&format!("{GATEWAY_URL}/environments")).problem(404, "UNKNOWN_LINK");
    admin.open("http://127.0.0.1:7080/environments").problem(404, "UNKNOWN_LINK");
    assert!(raw(&admin, "CONNECT", "127.0.0.1:7080").contains("UNSUPPORTED"));
    assert!(raw(&admin, "GET", "http://127.0.0.1:7080/environments").contains("UNSUPPORTED"));
}

#[test]
fn a_ticket_works_once_on_any_gateway_and_a_cookie_until_rotation_or_destroy() {
    let world = World::new(&[]);
    let (first, second) = (world.start_gateway(&[]), world.start_gateway_on(7082, &[]));
    let [lab, other] = ["a", "b"].map(|student| world.api.create(student, "lab"));
    let login = || first.open(text(&lab["url"])).header("location").to_owned();

    let once = login();
    second
        .open(&once.replace(&lab_hostname(&lab), &lab_hostname(&other)))
        .problem(401, "LINK_NEEDED");
    let set = second.open(&once).header("set-cookie").to_owned();
    assert!(
        set.starts_with("__Host-") && set.ends_with("; Path=/; Secure; HttpOnly; SameSite=Lax")
    );
    first.open(&once).problem(401, "LINK_NEEDED");
    let late = login();
    world.platform.sql("UPDATE tickets SET expires_at = expires_at - INTERVAL '30 seconds'");
    first.open(&late).problem(401, "LINK_NEEDED");

    let cookie = set.split(';').next().unwrap();
    let first = world.start_gateway(&[]);
    let students = [&first, &second].map(|gateway| gateway.at(&lab).with("Cookie", cookie));
    let open = |student: &rootnode_tests::world::Visitor| {
        let (mut shell, events) =
            (student.websocket("/shell-ws").unwrap(), student.begin("GET", "/test/events"));
        converse(&mut shell, "echo $((6 * 7))", "42");
        read_until(&events, "data: first");
        [shell.into_inner().0, events]
    };
    let (streams, unused) = (students.each_ref().map(open), login());
    let rotated = world.api.with("X-Actor", "teacher").act(&lab, "rotate-token").expect(200);
    assert_eq!(rotated["container_id"], lab["container_id"]);
    for (student, streams) in students.iter().zip(streams) {
        let _ = streams.map(read_to_close);
        student.get("/").problem(401, "LINK_NEEDED");
    }
    first.open(&unused).problem(401, "LINK_NEEDED");
    first.open(text(&lab["url"])).problem(404, "UNKNOWN_LINK");
    let event = world.api.events(&lab).pop().unwrap();
    assert_eq!([&event["event_type"], &event["actor"]], ["token_rotated", "teacher"]);

    let student = first.enter(&rotated);
    let streams = open(&student);
    world.api.destroy(&lab).expect(200);
    let _ = streams.map(read_to_close);
    student.get("/").problem(410, "LAB_ENDED");
    first.open(text(&rotated["url"])).problem(410, "LAB_ENDED");
    world.api.act(&lab, "rotate-token").problem(409, "ILLEGAL_TRANSITION");

    let written = format!("{}{}", world.logs(), world.api.get(&path(&lab, "/events")));
    let last = |url: &str| url.rsplit(['/', '=']).next().unwrap().to_owned();
    for secret in [text(&lab["url"]), text(&rotated["url"]), &once, cookie, SENTINEL].map(last) {
        assert!(!written.contains(&secret), "{secret}");
    }
}

#[test]
fn a_lab_sees_no_credential_and_reaches_no_further_than_its_own_hostname() {
    let world = World::new(&[]);
    let lab = world.api.create("s", "lab");
    let student = world.start_gateway(&[]).enter(&lab);
    let ours = student.headers.iter().find(|(name, _)| name == "Cookie").unwrap().1.clone();
    let seen = student
        .with("Cookie", &format!("a=1; {ours}; b=2"))
        .with("X-Routing-Token", text(&lab["routing_token"]))
        .with("X-Provisioner-Key", KEY)
        .with("X-Forwarded-Host", "forged.example")
        .get("/test/headers")
        .expect(200);
    assert_eq!([&seen["cookie"], &seen["host"]], ["a=1; b=2", &lab_hostname(&lab)]);
    for secret in [&ours[16..], text(&lab["routing_token"]), KEY, "forged", SENTINEL] {
        assert!(!seen.to_string().contains(secret), "{secret} is in {seen}");
    }

    let reply = student.get(
        "/test/set?set-cookie=wide=1;Domain=lab.localhost;Path=/&set-cookie=__Host-rootnode=x;Secure\
         &clear-site-data=*&x-accel-redirect=/private&x-own=kept",
    );
    assert_eq!(Vec::from_iter(reply.headers.get_all("set-cookie")), ["wide=1;Path=/"]);
    assert_eq!(reply.header("x-own"), "kept");
    assert!(
        !["clear-site-data", "x-accel-redirect"].iter().any(|h| reply.headers.contains_key(*h))
    );
    student.get("/test/switch").problem(502, "LAB_UNREACHABLE");
    student.with("Service-Worker", "script").get("/").problem(400, "UNSUPPORTED_REQUEST");

    world.host().kill_agent();
    until("the loss", || student.get("/").status, |status| *status == 502);
    world.host().start_agent();
    until("the agent", || student.get("/").status, |status| *status == 200);
}
