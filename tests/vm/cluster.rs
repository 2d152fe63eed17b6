//! The main job: the shipped template, with a real Kubernetes in it, on a fresh install.

use rootnode_tests::{
    api::{Api, text},
    image,
    wait::{until, until_ok},
};
use serde_json::Value;

use crate::{breakout, install::Version, site::Site};

/// The shipped template with no pool, the same as `privileged`, and a classmate's small lab.
fn policy(shipped: &str) -> String {
    let k8s =
        shipped.replace("warm: 2", "warm: 0").replace("# reserve_memory_mb", "reserve_memory_mb");
    let (_, keys) = k8s.split_once("  k8s:\n").unwrap();
    let privileged = keys.replace("nested: true", "privileged: true");
    let small = format!("{{ image: '{}', nested: true, memory_mb: 128 }}", image::NAME);
    format!("{k8s}\n  privileged:\n{privileged}\n  small: {small}\n")
}

/// Returns the log of a pod that looks up a Service.
fn run_pod(site: &Site, lab: &Value, name: &str) -> String {
    let lookup = "until nslookup kubernetes.default.svc.cluster.local; do sleep 1; done";
    let script = format!(
        "kubectl run {name} --image=busybox:1.36 --restart=Never -- sh -c '{lookup}' >&2
         kubectl wait pod/{name} --for=jsonpath={{.status.phase}}=Succeeded --timeout=5m >&2"
    );
    site.exec(lab, &script);
    site.exec(lab, &format!("kubectl logs {name}"))
}

#[track_caller]
fn expect_a_working_cluster(site: &Site, lab: &Value, pod: &str) {
    assert!(site.visit(lab, "api/health").contains("is running"));
    let log = run_pod(site, lab, pod);
    assert!(log.contains("10.43.0.10") && log.contains("Address: 10.43.0.1"), "{log}");
}

fn oom_limits(api: &Api, lab: &Value) -> Vec<String> {
    let events = api.events(lab).into_iter().filter(|event| event["event_type"] == "oom_kill");
    events.map(|event| text(&event["detail"]["limit"]).into()).collect()
}

fn out_of_memory_kills_name_their_limit(site: &Site, lab: &Value, small: &Value) {
    let api = site.api();
    let hog = r#"{"spec": {"containers": [{"name": "hog", "image": "busybox:1.36",
      "command": ["tail", "/dev/zero"], "resources": {"limits": {"memory": "32Mi"}}}]}}"#;
    site.exec(
        lab,
        &format!("kubectl run hog --image=busybox:1.36 --restart=Never --overrides='{hog}'"),
    );
    until("the pod's kill", || oom_limits(&api, lab), |limits| *limits == ["pod"]);
    site.try_exec(small, "tail /dev/zero").unwrap_err();
    until("the lab's kill", || oom_limits(&api, small), |limits| *limits == ["lab"]);
}

fn a_full_disk_evicts_no_pod(site: &Site, lab: &Value) {
    let state = "kubectl get nodes,pods -A -o jsonpath='{..conditions[?(@.type==\"DiskPressure\")].status} {..uid}'";
    let before = site.exec(lab, state);
    site.host.sh("fallocate -l $(($(df --output=avail / | tail -1) - 300000))K /ballast");
    let api = site.api();
    until("an unhealthy host", || api.send("GET", "/health", "").status, |status| *status == 503);
    // The kubelet looks at the disk every 10 s, and renews its lease as often.
    for _ in 0..3 {
        let lease =
            || site.exec(lab, "kubectl -n kube-node-lease get lease -o jsonpath={..renewTime}");
        let last = lease();
        until("the kubelet's next round", lease, |now| *now != last);
    }
    assert!(before.starts_with("False") && site.exec(lab, state) == before);
    site.host.sh("rm /ballast");
    api.wait_until_healthy();
}

fn lifecycle_keeps_its_promises(site: &Site, lab: &Value) {
    let api = site.api();
    let marks =
        "cat /data/progress.db; stat -c %u:%g /data/progress.db; ls /scratch 2>/dev/null || true";
    let has_pod = |lab| {
        until_ok("the API", || site.try_exec(lab, "kubectl get pods -o name")).contains("first")
    };
    site.exec(lab, "echo done >/data/progress.db; chown 1000:50 /data/progress.db; touch /scratch");

    site.step("suspend and resume");
    api.act(lab, "suspend");
    api.wait_for(lab, "status", "suspended");
    let resumed = api.act(lab, "resume").expect(200);
    assert_eq!(site.exec(&resumed, marks), "done\n1000:50\n/scratch");
    assert!(has_pod(&resumed));

    site.step("reboot");
    site.host.reboot();
    api.wait_for(lab, "error_code", "CONTAINER_EXITED");
    assert_eq!(site.host.sh("docker ps -q"), "");
    api.wait_until_healthy();
    let rebooted = api.act(lab, "resume").expect(200);
    assert_eq!(site.exec(&rebooted, marks), "done\n1000:50\n/scratch");
    assert!(has_pod(&rebooted));
    expect_a_working_cluster(site, &rebooted, "second");

    site.step("reset");
    let reset = api.act(lab, "reset").expect(200);
    assert!(reset["url"] == lab["url"] && reset["container_id"] != lab["container_id"]);
    assert_eq!(site.exec(&reset, marks), "done\n1000:50");
    assert_eq!(site.visit(&reset, "api/progress"), "done");
    assert!(!has_pod(&reset));
}

#[test]
fn the_shipped_template_gives_a_contained_cluster_that_keeps_its_promises() {
    let site = Site::boot();
    let lab = Version::present().install(&site, policy, |site| {
        site.import_standin();
        site.import_kubernetes();
    });
    let api = site.api();
    let classmate = api.create("classmate", "small");
    site.part("a pod", || {
        expect_a_working_cluster(&site, &lab, "first");
        assert!(site.outside.log("hub").contains("GET /v2/library/busybox/blobs/"));
    });
    site.part("memory", || out_of_memory_kills_name_their_limit(&site, &lab, &classmate));
    site.part("a full disk", || a_full_disk_evicts_no_pod(&site, &lab));

    let victim = breakout::Victim::new(&site, &classmate);
    site.part("ways out", || victim.expect_safe_from_lab_and_pod(&lab));
    site.part("a privileged lab", || {
        let privileged = api.create("privileged", "privileged");
        expect_a_working_cluster(&site, &privileged, "first");
        victim.expect_reached_from(&privileged);
        api.destroy(&privileged);
    });
    site.part("the lifecycle", || lifecycle_keeps_its_promises(&site, &lab));
    api.destroy(&lab);

    site.part("the canary", || {
        let checks = site.doctor("--canary --planned-labs 1");
        assert_eq!(checks.not_passed(), ["privileged-templates", "storage"], "{checks:#?}");
        for id in ["canary-disk", "canary-kernel", "canary-command", "userns", "apparmor"] {
            checks.expect(id, "pass");
        }
    });
}
