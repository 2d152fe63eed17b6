//! One lab cannot stop a host by filling its disk, wherever Docker keeps the layers.

use rootnode_tests::{
    api::{Api, path, text},
    image,
    wait::{until, until_ok},
};
use serde_json::Value;

use crate::{
    install::Version,
    shares,
    site::{SPARE_DISK, Site},
};

/// `huge` may use more than any disk here has.
fn policy(_: &str) -> String {
    let template = |(name, keys)| {
        format!("  {name}: {{ image: '{}', memory_mb: 256, keep: [/data], {keys} }}\n", image::NAME)
    };
    let templates = [
        ("lab", "storage_mb: 1000"),
        ("huge", "storage_mb: 100000"),
        ("privileged", "privileged: true"),
    ];
    format!("default_template: lab\ntemplates:\n{}", templates.map(template).concat())
}

/// `dir` is on the disk that holds the labs' layers.
struct Disk<'a> {
    site: &'a Site,
    api: Api,
    dir: &'a str,
    classmate: Value,
}

impl<'a> Disk<'a> {
    fn new(site: &'a Site, dir: &'a str) -> Self {
        let api = site.api();
        Self { site, classmate: api.create("classmate", "lab"), api, dir }
    }

    fn free(&self, column: &str) -> u64 {
        let df = format!("df -m --output={column} {} | tail -1", self.dir);
        self.site.host.sh(&df).parse().unwrap()
    }

    fn discard(&self, lab: &Value) {
        self.api.send("DELETE", &path(lab, "?discard_work=true"), "");
        self.api.wait_for(lab, "status", "destroyed");
    }

    /// Returns why the filler was stopped, once all is well again for everyone else.
    fn fill(&self, template: &str, script: &str) -> String {
        let Self { site, api, classmate, .. } = self;
        site.step(script);
        let filler = api.create("filler", template);
        let _ = site.try_exec(&filler, &format!("echo homework >/data/work; {script}"));
        let stopped = api.wait_for(&filler, "error_code", "STORAGE_LIMIT_EXCEEDED");
        let work =
            "rm -rf /w; mkdir /w; cd /w; touch $(seq 1500); head -c 60000000 /dev/zero >f; sync f";
        api.wait_until_healthy();
        until_ok("the classmate to write", || site.try_exec(classmate, work));
        site.step("the classmate wrote");
        self.discard(&api.create("newcomer", "lab"));
        assert_eq!(api.read(classmate)["status"], "running");

        let resumed = api.act(&filler, "resume").expect(200);
        assert_eq!(site.exec(&resumed, "cat /data/work"), "homework");
        self.discard(&filler);
        text(&stopped["error_reason"]).into()
    }

    fn survives_every_filler(&self) {
        let files = "mkdir /many; cd /many; seq 100000 | xargs touch";
        assert!(self.fill("lab", "fallocate -l 20G /f").contains("MB of its 1000 MB"));
        assert!(self.fill("huge", "fallocate -l 20G /f").contains("nearly full"));
        // Where inodes are few, the lab crowds the disk at about its own limit, and either may come first.
        let (few_inodes, reason) = (self.free("iavail") < 100_000, self.fill("lab", files));
        let crowded = few_inodes && reason.contains("files while the host's disk was nearly full");
        let over = reason.contains("files, and its 1000 MB of storage allow 64000");
        assert!(over || crowded, "{reason}");

        // A lab that ends itself at once leaves the watchdog nothing to stop.
        let (free, quitter) = (self.free("avail"), self.api.create("quitter", "huge"));
        let _ = self.site.try_exec(&quitter, "fallocate -l 20G /f || kill 1");
        self.api.wait_for(&quitter, "status", "error");
        until("the space", || self.free("avail"), |now| *now > free - 100);
        self.discard(&quitter);
    }

    /// `fill` takes the last block or inode as the host's root, so no lab is to blame.
    fn stops_and_removes_when_full(&self, fill: &str, column: &str) {
        let Self { site, api, dir, .. } = self;
        site.step(fill);
        let [suspended, saved, discarded] = ["a", "b", "c"].map(|name| api.create(name, "lab"));
        site.exec(&saved, "echo kept >/data/work");
        site.host.sh(&format!("mkdir {dir}/fill; cd {dir}/fill; {fill} 2>/dev/null || true"));
        assert_eq!(self.free(column), 0);
        let health = until("a refusal", || api.send("GET", "/health", ""), |now| now.status == 503);
        assert!(text(&health.body["detail"]).contains(dir), "{health:?}");
        site.doctor("").expect("disk", "fail");

        api.act(&suspended, "suspend");
        api.wait_for(&suspended, "status", "suspended");
        api.destroy(&saved);
        api.wait_for(&saved, "status", "destroyed");
        self.discard(&discarded);
        site.host.sh(&format!("rm -r {dir}/fill"));
        api.wait_until_healthy();
        api.act(&suspended, "resume").expect(200);
        let again = api.create("b", "lab");
        assert_eq!(site.exec(&again, "cat /data/work"), "kept");
        [suspended, again].iter().for_each(|lab| self.discard(lab));
    }

    fn passes_every_case(self) {
        self.survives_every_filler();
        let blocks = "for size in 20G 50M 1M; do fallocate -l $size $size || true; done; cat /dev/zero >rest";
        self.stops_and_removes_when_full(blocks, "avail");
        if self.free("iavail") < 100_000 {
            let files = "mkdir /many; cd /many; seq 100000 | xargs touch";
            assert!(
                self.fill("huge", files).contains("files while the host's disk was nearly full")
            );
            self.stops_and_removes_when_full("seq 100000 | xargs touch", "iavail");
        }
        self.discard(&self.classmate);
    }
}

/// The other storage drivers keep a container's files elsewhere than overlay2 does.
fn a_privileged_lab_owns_its_files(site: &Site) {
    let (api, owners) = (site.api(), "stat -c %u /root /data/work");
    let lab = api.create("privileged", "privileged");
    site.exec(&lab, "touch /data/work; chown 1000 /data/work");
    let reset = api.act(&lab, "reset").expect(200);
    assert_eq!(site.exec(&reset, owners), "0\n1000");
    api.destroy(&lab);
    api.wait_for(&lab, "status", "destroyed");
}

fn install() -> Site {
    let site = Site::boot();
    let first = Version::present().install(&site, policy, Site::import_standin);
    site.api().destroy(&first);
    site.api().wait_for(&first, "status", "destroyed");
    site
}

#[test]
fn with_overlay2_no_lab_fills_the_agents_own_disk() {
    Disk::new(&install(), "/var/lib/docker").passes_every_case();
}

#[test]
fn no_lab_takes_more_than_its_share() {
    let site = install();
    site.part("network shares", || shares::of_the_network(&site));
    site.part("disk shares", || shares::of_a_disk(&site));
}

#[test]
fn with_the_containerd_store_no_lab_fills_a_second_disk_that_has_few_inodes() {
    let site = install();
    site.host.sh(&format!(
        "systemctl stop docker.socket docker containerd; mkfs.ext4 -q -N 90000 {SPARE_DISK}
         mount {SPARE_DISK} /var/lib/containerd; systemctl start containerd"
    ));
    site.reconfigure_docker(r#"del(."userns-remap") | .features."containerd-snapshotter" = true"#);
    let disk = Disk::new(&site, "/var/lib/containerd");
    assert!(disk.free("iavail") < 100_000);
    disk.passes_every_case();

    site.step("btrfs");
    site.host.sh(&format!(
        "systemctl stop docker.socket docker containerd; umount /var/lib/containerd; mkfs.btrfs -qf {SPARE_DISK}
         mount {SPARE_DISK} /mnt; systemctl start containerd"
    ));
    site.reconfigure_docker(
        r#"del(.features) + {"userns-remap": "default", "storage-driver": "btrfs", "data-root": "/mnt"}"#,
    );
    a_privileged_lab_owns_its_files(&site);
}
