//! The last release's packages upgrade to these, and the host is then remapped as the doctor says.

use rootnode_tests::{
    api::{Api, items, text},
    image,
    wait::until,
};
use serde_json::Value;

use crate::{
    install::Version,
    packages,
    site::{POLICY, Site},
};

const WORK: &str = "cd /data; mkdir d; echo work >d/file; ln -s d/file link; touch root
                    chown -h 1000:50 d d/file link; chmod 4750 d/file; printf saved >progress.db";
const LIST: &str = "cd /data; stat -c '%n %u:%g %a' . d d/file link root; cat link";
const LISTED: &str =
    ". 0:0 755\nd 1000:50 755\nd/file 1000:50 4750\nlink 1000:50 777\nroot 0:0 644\nwork";

fn policy(templates: &[(&str, &str)]) -> String {
    let template = |(name, keys): &(&str, &str)| {
        format!("  {name}: {{ image: '{}', memory_mb: 256, keep: [/data], {keys} }}\n", image::NAME)
    };
    let old = [("plain", ""), ("privileged", "privileged: true, warm: 1, keep_opened_late: true")];
    let templates: String = old.iter().chain(templates).map(template).collect();
    format!("default_template: plain\ntemplates:\n{templates}")
}

fn destroy(api: &Api, lab: &Value) {
    api.destroy(lab);
    api.wait_for(lab, "status", "destroyed");
}

/// Each student's next lab has their work with its owners, and so has what is then saved of it.
fn expect_work_to_follow(site: &Site, students: &[(&str, &str)]) {
    let api = site.api();
    for (student, template) in students {
        let lab = api.create(student, template);
        assert_eq!(site.exec(&lab, LIST), LISTED, "{template}");
        destroy(&api, &lab);
        let archive = site.platform.sh(&format!(
            "curl -fsS -H \"X-Provisioner-Key: $(cat /etc/rootnode/key)\" \
             127.0.0.1:7080/students/{student}/work/{template} | tar -tv --numeric-owner | cut -d' ' -f2 | sort -u"
        ));
        assert_eq!(archive, "0/0\n1000/50");
    }
}

fn upgrade(site: &Site) {
    let Site { platform, host, .. } = site;
    let settings = || {
        [
            host.sh("cat /etc/docker/daemon.json /etc/rootnode/*.{env,conf}"),
            platform.sh("cat /etc/rootnode/{key,*.env,config/*}"),
        ]
    };
    let before = (packages::undisturbed(site), settings());
    let (server, present) = (platform.pids("platform-server"), Version::present());
    present.hand_out(site);
    let [on_platform, on_host] = &present.blocks("operations.md", "Upgrade")[..] else { panic!() };
    platform.sh(on_platform);
    host.sh(on_host);
    assert_eq!((packages::undisturbed(site), settings()), before);
    assert_ne!(platform.pids("platform-server"), server);
    platform.sh(&format!("test -f {POLICY}"));
}

fn expect_nested_labs_refused(site: &Site, why: &str) {
    let api = site.api();
    let refusal = api.try_create("nester", "nested").problem(503, "NO_HOST_AVAILABLE");
    assert!(text(&refusal["detail"]).contains(why), "{refusal}");
    assert_eq!(api.get("/health")["status"], "degraded");
}

#[test]
fn the_released_packages_upgrade_with_nothing_lost_and_their_host_can_then_be_remapped() {
    let site = Site::boot();
    let Site { platform, host, .. } = &site;
    let running = Version::released().install(&site, |_| policy(&[]), Site::import_standin);
    let api = site.api();
    let (suspended, gone) = (api.create("suspended", "privileged"), api.create("gone", "plain"));
    for lab in [&running, &suspended, &gone] {
        site.exec(lab, WORK);
    }
    site.exec(&suspended, "touch /unkept");
    api.act(&suspended, "suspend").expect(200);
    destroy(&api, &gone);
    let warm = || {
        platform.sh("runuser -u postgres -- psql -XAt rootnode -c \"SELECT lab_id FROM labs
        WHERE environment_id IS NULL AND goal = 'running' AND ready_generation > 0\"")
    };
    let (warm_lab, events) = (until("a warm lab", warm, |id| !id.is_empty()), api.events(&running));

    site.step("upgrade");
    upgrade(&site);
    assert_eq!(site.visit(&running, "api/progress"), "saved");
    site.apply_policy(&policy(&[("nested", "nested: true")]));
    expect_nested_labs_refused(&site, "needs an upgrade");
    site.step("needrestart");
    packages::needrestart_closes_no_shell(&site);

    site.step("the new agent");
    host.sh("systemctl restart egress-proxy labhost-agent");
    platform.sh("systemctl restart platform-gateway");
    assert_eq!(site.visit(&running, "api/progress"), "saved");
    let resumed = api.act(&suspended, "resume").expect(200);
    assert_eq!(site.exec(&resumed, &format!("rm /unkept; {LIST}")), LISTED);
    assert_eq!((api.events(&running), warm()), (events, warm_lab));
    expect_work_to_follow(&site, &[("gone", "plain")]);
    packages::keep_secrets_to_their_users(&site);

    // The canary goes past placement, straight to the agent.
    expect_nested_labs_refused(&site, "remaps users");
    let since = host.sh("date +%s");
    let checks = site.doctor("--canary --template nested");
    assert!(text(&checks.expect("canary-ready", "fail")["detail"]).contains("USERNS_UNAVAILABLE"));
    assert_eq!(host.sh(&format!("docker events --since {since} --until 0s -f event=create")), "");
    let remap = text(&checks.expect("userns", "fail")["fix"]);
    let checks = site.doctor("--canary --template privileged");
    for id in ["privileged-templates", "canary-disk", "canary-kernel"] {
        checks.expect(id, "warn");
    }

    site.step("remap");
    assert!(host.try_sh(remap).unwrap_err().to_string().contains("still has labs.\n"));
    api.send("POST", "/hosts/lab1/drain", "").expect(200);
    [&running, &suspended].iter().for_each(|lab| destroy(&api, lab));
    until("an empty host", || api.get("/hosts")[0]["labs"].clone(), |labs| *labs == 0);
    host.sh(remap);
    api.send("POST", "/hosts/lab1/enable", "").expect(200);
    api.wait_until_healthy();
    site.doctor("").expect("userns", "pass");
    let nested = api.create("nester", "nested");
    site.exec(&nested, WORK);
    destroy(&api, &nested);
    let students = [("first-student", "plain"), ("suspended", "privileged"), ("nester", "nested")];
    until("a warm lab", warm, |id| !id.is_empty());
    expect_work_to_follow(&site, &students);

    site.step("and back");
    api.send("POST", "/hosts/lab1/drain", "").expect(200);
    until("an empty host", || api.get("/hosts")[0]["labs"].clone(), |labs| *labs == 0);
    site.apply_policy(&policy(&[("nested", "")]));
    site.reconfigure_docker(r#"del(."userns-remap")"#);
    expect_work_to_follow(&site, &students);

    site.step("backup and restore");
    let (lab, present) = (api.create("gone", "plain"), Version::present());
    present.paste(platform, "operations.md", "Back up");
    platform.sh(
        "runuser -u postgres -- dropdb --force rootnode; rm -r /etc/rootnode/{key,pki,gateway}",
    );
    present.paste(platform, "operations.md", "Restore a database");
    assert_eq!(site.visit(&lab, "api/progress"), "saved");
    api.wait_until_healthy();
    api.create("newcomer", "plain");
    assert_eq!(items(api.get("/orphans")).len(), 0);
    packages::a_purge_keeps_what_cannot_be_made_again(&site);
}
