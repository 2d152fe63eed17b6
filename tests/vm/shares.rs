//! A greedy lab gets no more of a busy disk or network than a modest one.
//!
//! Each test compares two labs' progress with each other, and not with any speed. The modest lab
//! must keep asking for its share, which it cannot while the VM itself is starved of CPU.

use std::{io::Write, net::TcpListener, thread};

use rootnode_tests::{
    api::text,
    wait::{until, until_ok},
    world::INTERNET,
};
use serde_json::Value;

use crate::site::{SLOW_DISK, Site};

/// Unshared, the modest lab would get one part in this many of what the greedy one gets.
const GREED: usize = 12;

/// Runs `work` once in one lab and many times over in another. `progress` is a script for the host,
/// in which `$lab` is a container's id, and the race is over when the two together reach `goal`.
fn race(site: &Site, work: impl Fn(&Value) -> String, progress: &str, goal: u64) {
    let api = site.api();
    let labs = [("greedy", GREED), ("modest", 1)].map(|(name, jobs)| {
        let lab = api.create(name, "privileged");
        let start = format!("for job in $(seq {jobs}); do {} >/dev/null 2>&1 & done", work(&lab));
        site.exec(&lab, &start);
        lab
    });
    let ids = labs.each_ref().map(|lab| text(&lab["container_id"])).join(" ");
    let read = || -> anyhow::Result<Vec<u64>> {
        let said = site.host.try_sh(&format!("for lab in {ids}; do {progress}; done"))?;
        Ok(said.lines().map(str::parse).collect::<Result<_, _>>()?)
    };
    let start = until("both to begin", || until_ok("progress", read), |now| now[1] > goal / 100);
    let gained = || read().map(|now| [now[0] - start[0], now[1] - start[1]]).unwrap();
    let [greedy, modest] = until("the goal", gained, |gain| gain[0] + gain[1] > goal);
    site.step(&format!("{GREED} jobs got {greedy}, and one got {modest}"));
    assert!(modest * 3 > greedy);
    for lab in labs {
        api.destroy(&lab);
        api.wait_for(&lab, "status", "destroyed");
    }
}

pub fn of_the_network(site: &Site) {
    let server = site.outside.network.enter(|| TcpListener::bind((INTERNET, 80))).unwrap();
    thread::spawn(move || {
        for mut stream in server.incoming().flatten().take(GREED + 1) {
            thread::spawn(move || {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                (0..10_000).try_for_each(|_| stream.write_all(&[0; 10_000]))
            });
        }
    });
    site.host.sh(
        "echo ROOTNODE_UPLINK_MBIT=4 >>/etc/rootnode/agent.env; systemctl restart labhost-agent",
    );
    site.api().wait_until_healthy();
    let received = "docker exec $lab cat /sys/class/net/eth0/statistics/rx_bytes";
    race(site, |_| "wget -O - http://index.docker.io/".into(), received, 6_000_000);
    site.host.sh("sed -i /UPLINK/d /etc/rootnode/agent.env; systemctl restart labhost-agent");
    site.api().wait_until_healthy();
}

pub fn of_a_disk(site: &Site) {
    // Each job reads a part of its own, so that the scheduler takes no two for one.
    let read = |lab: &Value| {
        let part = if lab["student_id"] == "modest" { 1 + GREED } else { 0 };
        format!(
            "dd if={SLOW_DISK} of=/dev/null iflag=direct bs=64k skip=$(((job + {part}) * 7000))"
        )
    };
    let device = site.host.sh(&format!("stat -c %Hr:%Lr {SLOW_DISK}"));
    let requests = format!(
        r"sed -n 's/^{device} .*rios=\([0-9]*\).*/\1/p' /sys/fs/cgroup/system.slice/docker-$lab.scope/io.stat | grep ."
    );
    race(site, read, &requests, 3000);
}
