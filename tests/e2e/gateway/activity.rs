//! What keeps a lab from the reaper, and what keeps a shell open.

use rootnode_tests::{
    wait::until,
    world::{World, converse},
};
use tungstenite::Message;

#[test]
fn a_typing_student_is_never_reaped_and_a_tab_that_only_polls_is() {
    let ignoring = "ignore_activity: [/api/scenarios/*/time]";
    let world = World::new(&[("brief", ignoring)]);
    let gateway = world.start_gateway(&["--ping-after=100ms"]);
    // The typist's lab is the oldest, and the poller's is the last to be used.
    let [typist, clicker, poller] =
        ["t", "c", "p"].map(|student| world.api.create(student, "brief"));
    let [typing, clicking, polling] = [&typist, &clicker, &poller].map(|lab| gateway.enter(lab));
    let mut shell = typing.websocket("/shell-ws").unwrap();
    let mut idle_socket = polling.websocket("/test/echo-ws").unwrap();
    let mut noisy_shell = polling.websocket("/shell-ws").unwrap();
    converse(&mut noisy_shell, "while sleep 0.1; do echo $((6 * 7)); done", "42");
    assert!(matches!(idle_socket.read(), Ok(Message::Ping(_))));

    // Until it learns of the shorter limit, the gateway spaces its writes for the longer one.
    world.write_policy(&rootnode_tests::world::policy(&[(
        "brief",
        &format!("{ignoring}, idle_after: 2s"),
    )]));
    let mut work = || {
        converse(&mut shell, "echo $((6 * 7))", "42");
        clicking.get("/api/progress").expect(200);
    };
    let mut poll = || {
        polling.get("/api/health?now=1");
        polling.send("POST", "/api/scenarios/7/time", "{}");
        let _ = idle_socket.send(Message::Ping("still here".into()));
        let _ = (idle_socket.read(), noisy_shell.read());
    };
    let mut both_until = |event: &str| {
        let look = || {
            work();
            poll();
            world.api.event_types(&poller)
        };
        until(event, look, |events| events.iter().any(|seen| seen == event));
    };
    both_until("idle_warning");
    let limits = format!("{ignoring}, idle_after: 2s, abandoned_after: 8s");
    world.write_policy(&rootnode_tests::world::policy(&[("brief", &limits)]));
    both_until("reaped_idle");
    for lab in [&typist, &clicker] {
        assert_eq!(world.api.read(lab)["status"], "running");
    }

    // The same lab goes once its student stops, though the shell stays open.
    world.api.wait_for_event(&typist, "reaped_idle");
}

#[test]
fn an_open_shell_survives_a_restart_of_the_server_and_of_postgresql() {
    let world = World::new(&[("brief", "idle_after: 2s")]);
    let lab = world.api.create("s", "brief");
    let student = world.start_gateway(&[]).enter(&lab);
    let mut shell = student.websocket("/shell-ws").unwrap();
    converse(&mut shell, "kept=6; echo $((kept * 2))", "12");

    world.platform.kill_server();
    converse(&mut shell, "echo $((kept * 3))", "18");
    world.platform.crash_postgres();
    let noticed = |log: &String| log.contains("following routes will be tried again");
    until("the outage", || world.platform.machine.log("gateway-7081"), noticed);
    converse(&mut shell, "echo $((kept * 4))", "24");
    student.get("/api/health").expect(200);

    // What was typed in the outage is written afterwards, and restarts the whole clock.
    world.platform.start_postgres();
    let written = "SELECT last_active_at > pg_postmaster_start_time() FROM environments";
    until("the activity", || world.platform.sql(written), |answer| answer == "t");
    world.platform.sql("UPDATE environments SET outage = '1h', idle_warned = true");
    let clock = || {
        converse(&mut shell, "echo $((kept * 5))", "30");
        world.platform.sql("SELECT outage, idle_warned FROM environments")
    };
    until("a restarted clock", clock, |clock| clock == "00:00:00|f");

    let api = world.platform.start_server();
    api.wait_until_healthy();
    converse(&mut shell, "echo $((kept * 7))", "42");
    api.act(&lab, "rotate-token").expect(200);
    super::read_to_close(shell.into_inner());
}
