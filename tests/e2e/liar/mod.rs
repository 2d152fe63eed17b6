//! A lab host that a student owns, beside an honest one.

mod agent;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use agent::{ID, Liar, Lie, boast, flood};
use prost::Message;
use rootnode_proto::{
    LabId,
    egress::Refusal,
    labhost::{
        Failure, LabReport, LogsResponse, Notice, NoticeKind, Phase, SaveResponse, WatchResponse,
    },
};
use rootnode_tests::{
    api::{items, path, text},
    command::{command, feed},
    wait::until,
    world::{LAN, World},
};
use serde_json::Value;

/// Several times a server at rest, and less than one message of empty entries would decode to.
const MAX_MEMORY_MIB: u64 = 160;
const MAX_LOG_LINES: usize = 200;

/// The liar is full with two students' labs, and the honest host has a third's.
struct Scene {
    liar: Liar,
    world: World,
    own: [Value; 2],
    victim: Value,
    victims_events: Vec<Value>,
}

impl Scene {
    fn new() -> Self {
        let world = World::new(&[("kept", "keep: [/data], keep_max_mb: 2")]);
        let victim = world.api.create("victim", "lab");
        let liar = Liar::start(&world);
        world.platform.sql(&format!(
            "UPDATE lab_hosts SET enabled = false;
             INSERT INTO lab_hosts (lab_host_id, display_name, endpoint, tls_ca_path, tls_cert_path,
                                    tls_key_path, memory_mb, cpus, max_labs)
             SELECT '{ID}', '', 'https://{LAN}:7443', tls_ca_path, tls_cert_path, tls_key_path, 1024, 8, 2
             FROM lab_hosts"
        ));
        world.api.wait_until_healthy();
        let own = ["a", "b"].map(|student| world.api.create(student, "kept"));
        world.api.try_create("c", "lab").problem(503, "FLEET_FULL");
        world.platform.sql("UPDATE lab_hosts SET enabled = true");
        Self { victims_events: world.api.events(&victim), liar, world, own, victim }
    }

    fn lab_id(&self, environment: &Value) -> String {
        let id = text(&environment["environment_id"]);
        self.world
            .platform
            .sql(&format!("SELECT lab_id FROM environments WHERE environment_id = '{id}'"))
    }

    fn count(&self, rows: &str) -> usize {
        self.world.platform.sql(&format!("SELECT count(*) FROM {rows}")).parse().unwrap()
    }

    fn wait_for_log(&self, expected: &str) {
        until(expected, || self.world.logs(), |logs| logs.contains(expected));
    }

    #[track_caller]
    fn assert_no_harm(&self) {
        let (api, machine) = (&self.world.api, &self.world.platform.machine);
        let newcomer = api.create("newcomer", "lab");
        assert_eq!(newcomer["lab_host_id"], "host-1");
        api.destroy(&newcomer).expect(200);
        let now = api.read(&self.victim);
        for field in ["status", "health", "container_id", "internal_ip", "lab_host_id"] {
            assert_eq!(now[field], self.victim[field]);
        }
        assert_eq!(api.events(&self.victim), self.victims_events);
        assert!(items(api.get(&path(&self.victim, "/egress"))).is_empty());
        self.world.host().exec(&self.victim, "true");

        let peak = machine.peak_memory("server-7080");
        assert!(peak < MAX_MEMORY_MIB, "the server has held {peak} MiB");
        assert!(machine.log("server-7080").lines().count() < MAX_LOG_LINES);
        assert!(self.count("pg_stat_activity WHERE application_name = 'platform-server'") <= 17);
    }
}

#[test]
fn a_flood_of_reports_notices_and_refusals_is_paced_and_touches_no_other_lab() {
    let scene = Scene::new();
    let ids = [scene.lab_id(&scene.victim), scene.lab_id(&scene.own[0])];
    let own = scene.liar.mind.lock().unwrap().labs[&ids[1]].clone();
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    let message = move |n: usize| {
        counter.fetch_add(1, Relaxed);
        let degraded = ["", "sick"].map(|why| LabReport { degraded: why.into(), ..own.clone() });
        let others = [Phase::Failed, Phase::Absent, Phase::Running].map(|phase| LabReport {
            lab_id: ids[0].clone(),
            generation: 1 + n as u64 % 3,
            phase: phase.into(),
            failure: Some(Failure { code: "LAB_LOST".into(), detail: "x".repeat(9000) }),
            ..Default::default()
        });
        let invented =
            (0..30).map(|_| LabReport { lab_id: LabId::random().to_string(), ..own.clone() });
        let notice = |id: &String| Notice {
            lab_id: id.clone(),
            kind: NoticeKind::OomKill.into(),
            detail: String::new(),
        };
        let refusal = |(i, id): (usize, &String)| Refusal {
            lab_id: id.clone(),
            host: format!("{n}-{i}.example"),
            reason: "NOT_ALLOWED".into(),
            count: 1,
            last_unix_ms: chrono::Utc::now().timestamp_millis(),
        };
        WatchResponse {
            labs: degraded.into_iter().chain(others).chain(invented).collect(),
            notices: ids.iter().map(notice).collect(),
            refusals: ids.iter().cycle().take(100).enumerate().map(refusal).collect(),
            ..boast()
        }
        .encode_to_vec()
    };
    scene.liar.tell("Watch", flood(message));
    until("the orphans' limit", || scene.count("orphans"), |count| *count >= 2000);
    scene.assert_no_harm();
    // Each message removes one orphan, the victim's id, and then brings it back.
    let orphans = scene.count("orphans");
    assert!((1999..=2000).contains(&orphans), "{orphans} orphans");
    assert_eq!(scene.count("egress_refusals"), 200);
    let rationed = "environment_events WHERE event_type IN ('degraded', 'recovered', 'oom_kill')";
    assert_eq!(scene.count(rationed), 100);
    // The allowance, and what HTTP/2's window and the sockets hold.
    assert!(sent.load(Relaxed) < 1000, "{sent:?} messages were taken");
}

#[test]
fn huge_endless_and_stalled_answers_end_and_cost_little() {
    let scene = Scene::new();
    let (api, liar, [first, second]) = (&scene.world.api, &scene.liar, &scene.own);
    // Two million empty entries of a list, in a message that is just small enough.
    let entries = |field: u8| flood(move |_| [field << 3 | 2, 0].repeat(2_000_000));
    let chatter = flood(|_| LogsResponse { text: "x".repeat(1000) }.encode_to_vec());
    let (logs, doctor) = (path(first, "/logs"), format!("/hosts/{ID}/doctor"));
    for (method, route, lie) in [
        ("Logs", &logs, chatter),
        ("Logs", &logs, flood(|_| vec![0; 5 << 20])),
        ("Doctor", &doctor, entries(1)),
        ("Doctor", &doctor, flood(|_| [15 << 3, 0].repeat(1000))),
    ] {
        liar.tell(method, lie);
        api.send("GET", route, "").problem(504, "HOST_UNREACHABLE");
    }

    let applied = liar.calls("Apply");
    liar.tell("Apply", Lie::Stall);
    api.no_wait().act(first, "suspend").expect(202);
    until("the call", || liar.calls("Apply"), |calls| *calls > applied);
    scene.assert_no_harm();
    liar.mind.lock().unwrap().lies.remove("Apply");
    scene.wait_for_log("the answer never ended");
    api.wait_for(first, "status", "suspended");

    for (lab, bytes, why) in [(first, 65536, "keep_max_mb"), (second, 0, "never ends")] {
        let chunk = SaveResponse { path_index: 0, data: vec![0; bytes] }.encode_to_vec();
        liar.tell("Save", flood(move |_| chunk.clone()));
        api.no_wait().destroy(lab).expect(202);
        let failed = api.wait_for(lab, "error_code", "SAVE_FAILED");
        assert!(text(&failed["error_reason"]).contains(why), "{failed:#}");
    }

    liar.tell("Watch", entries(2));
    scene.wait_for_log("entries");
    scene.assert_no_harm();
}

#[test]
fn a_request_for_a_ca_certificate_gets_the_hosts_own_name_and_no_more() {
    let scene = Scene::new();
    let granted = || scene.liar.mind.lock().unwrap().granted.clone();
    let granted = until("a certificate", granted, |granted| !granted.is_empty());
    let show = ["x509", "-noout", "-ext", "basicConstraints,subjectAltName,extendedKeyUsage"];
    let shown = feed(&mut command("openssl", show), granted[0].as_bytes()).unwrap();
    let values = shown.lines().filter(|line| line.starts_with(' ')).map(str::trim);
    assert_eq!(
        values.collect::<Vec<_>>(),
        ["DNS:liar.host.rootnode.internal", "TLS Web Server Authentication", "CA:FALSE"]
    );
}
