//! A real Prometheus scrapes the three programs, with the shipped jobs, alerts and dashboard.

use std::{collections::BTreeSet, fs, path::Path};

use rootnode_tests::{
    api::{Api, items, text},
    command::{command, run},
    wait::until,
    world::{World, policy},
};
use serde_json::Value;

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/monitoring");

fn shipped(file: &str) -> String {
    fs::read_to_string(Path::new(SHIPPED).join(file)).unwrap()
}

fn listener(world: &World, address: &str) -> Api {
    Api::new(&format!("http://{address}"), "", Some(world.platform.machine.network.clone()))
}

struct Prometheus(Api);

impl Prometheus {
    /// With the shipped files, but for the agent's address and a faster pace.
    fn start(world: &World, agent: &str) -> Self {
        let machine = &world.platform.machine;
        let file = |name| machine.dir.join(name).display().to_string();
        let config = shipped("prometheus.yaml").replace("15s", "500ms");
        assert!(config.contains("lab1.example.org:7092"));
        fs::write(file("prometheus.yaml"), config.replace("lab1.example.org:7092", agent)).unwrap();
        fs::write(file("alerts.yaml"), shipped("alerts.yaml")).unwrap();
        let flags = [
            format!("--config.file={}", file("prometheus.yaml")),
            format!("--storage.tsdb.path={}", file("tsdb")),
            "--web.listen-address=127.0.0.1:9090".into(),
        ];
        machine.start("prometheus", &command("prometheus", flags));
        let api = listener(world, "127.0.0.1:9090");
        let status = || api.try_send("GET", "/-/ready", "").map(|reply| reply.status).ok();
        until("Prometheus", status, |status| *status == Some(200));
        Self(api)
    }

    fn query(&self, query: &str) -> Vec<Value> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        items(self.0.get(&format!("/api/v1/query?query={escaped}"))["data"]["result"].take())
    }

    #[track_caller]
    fn wait_for(&self, query: &str) {
        until(query, || self.query(query), |series| !series.is_empty());
    }

    /// Those whose condition holds, whether or not it has held long enough to fire.
    fn alerts(&self) -> BTreeSet<String> {
        let name = |alert: &Value| text(&alert["metric"]["alertname"]).replace("RootNode", "");
        self.query("ALERTS").iter().map(name).collect()
    }

    #[track_caller]
    fn wait_for_alerts(&self, names: &[&str]) {
        until("alerts", || self.alerts(), |now| names.iter().all(|name| now.contains(*name)));
    }
}

#[test]
fn promtool_accepts_the_shipped_jobs_and_alerts() {
    for (kind, file) in [("rules", "alerts.yaml"), ("config", "prometheus.yaml")] {
        run(command("promtool", ["check", kind, file]).current_dir(SHIPPED)).unwrap();
    }
}

#[test]
fn prometheus_answers_every_dashboard_query_and_each_fault_raises_its_alert() {
    let world = World::new(&[("kept", "keep: [/data], keep_max_mb: 1")]);
    let agent = format!("{}:7092", world.host().address);
    world.host().reconfigure_agent(&[("ROOTNODE_AGENT_METRICS_LISTEN", &agent)]);
    let api =
        world.platform.start_server_with(7080, &[("ROOTNODE_METRICS_LISTEN", "127.0.0.1:7090")]);
    let visitor = world.start_gateway(&["--metrics-listen=127.0.0.1:7091"]);
    let prometheus = Prometheus::start(&world, &agent);
    api.wait_until_healthy();
    let lab = api.create("student-ada", "kept");
    visitor.enter(&lab).get("/").expect(200);
    visitor.at(&lab).get("/").problem(401, "LINK_NEEDED");
    api.get("/students/student-ada/work");
    api.send("PATCH", "/student-ada", "").expect(404);

    prometheus.wait_for("sum(up) == 3 and sum(rootnode_ready) == 3");
    prometheus.wait_for(r#"rootnode_environments{status="running"} == 1"#);
    prometheus.wait_for(r#"rootnode_agent_labs{phase="running"} == 1"#);
    prometheus.wait_for("count(rootnode_certificate_expiry_timestamp_seconds > time()) == 3");
    let dashboard: Value = serde_json::from_str(&shipped("dashboard.json")).unwrap();
    for panel in items(dashboard["panels"].clone()) {
        for target in items(panel["targets"].clone()) {
            prometheus.wait_for(&text(&target["expr"]).replace("$__rate_interval", "1m"));
        }
    }
    let listeners = ["127.0.0.1:7090", "127.0.0.1:7091", &agent].map(|at| listener(&world, at));
    for listener in &listeners {
        assert_eq!([listener.get("/livez"), listener.get("/readyz")], ["alive\n", "ready\n"]);
        let metrics = listener.get("/metrics");
        let private =
            ["student-ada", "PATCH", text(&lab["routing_token"]), text(&lab["environment_id"])];
        assert!(!private.iter().any(|word| text(&metrics).contains(word)), "{metrics}");
        for line in text(&metrics).lines().filter_map(|line| line.strip_prefix("# TYPE rootnode_"))
        {
            let (name, kind) = line.split_once(' ').unwrap();
            let name = format!("`{name}{}`", if kind == "counter" { "_total" } else { "" });
            assert!(include_str!("../../docs/monitoring.md").contains(&name), "{name}");
        }
    }
    // The world's certificates last a day, and nothing else is wrong with it.
    let expected = ["CertificateAboutToExpire", "CertificateExpiring"];
    until("a quiet fleet", || prometheus.alerts(), |alerts| alerts.iter().eq(expected));

    trouble(&world, &prometheus, &lab);
    world.platform.crash_postgres();
    prometheus.wait_for_alerts(&["DatabaseDown", "NotReady"]);
    for listener in &listeners[..2] {
        until("a no", || listener.send("GET", "/readyz", "").status, |status| *status == 503);
        listener.get("/livez");
    }
}

fn trouble(world: &World, prometheus: &Prometheus, lab: &Value) {
    let (api, host) = (&world.api, world.host());
    host.exec(lab, "head -c 2000000 /dev/urandom >/data/large");
    api.destroy(lab).problem(409, "SAVE_FAILED");
    host.machine.sh("nft flush table inet rootnode");
    let broken = "ready_command: [\"false\"], startup_budget: 100ms, warm: 3";
    world.apply_policy(&policy(&[("kept", "keep: [/data]"), ("broken", broken)]));
    for student in ["a", "b", "c", "d"] {
        api.try_create(student, "broken").expect(504);
    }
    prometheus.wait_for_alerts(&["SavesFailed", "FirewallRepaired", "PoolFailing", "LabsFailing"]);

    world.write_policy("templates: 3");
    world.platform.sql(
        "UPDATE lab_hosts SET max_labs = 1;
         INSERT INTO orphans (lab_host_id, lab_id, generation, running) VALUES ('host-1', 'aaaaaaaaaaa', 1, true);
         UPDATE orphans SET blocked_since = now(), blocked_reason = 'busy'",
    );
    prometheus.wait_for_alerts(&[
        "PolicyInvalid",
        "FleetNearlyFull",
        "FleetFull",
        "Orphans",
        "LabsBlocked",
    ]);
    host.kill_agent();
    prometheus.wait_for_alerts(&["ProcessDown", "HostUnusable"]);
    until(
        "errors",
        || (api.send("GET", "/health", "").status, prometheus.alerts()),
        |(_, now)| now.contains("ApiErrors"),
    );
    prometheus.wait_for_alerts(&["HostDown"]);
}
