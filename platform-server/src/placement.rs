//! Which host gets a new lab, as pure decisions.

use std::ops::{Add, Sub};

use chrono::{DateTime, Utc};
use rootnode_proto::labhost::LabSpec;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Keeps an error short on a large fleet.
const HOSTS_NAMED: usize = 3;

/// What labs take up on a host.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, sqlx::FromRow,
)]
pub struct Room {
    pub memory_mb: i64,
    pub milli_cpus: i64,
    /// Each takes a subnet.
    pub labs: i64,
}

impl Room {
    pub fn of(spec: &LabSpec) -> Self {
        Self {
            memory_mb: spec.reserve_memory_mb.into(),
            milli_cpus: spec.reserve_milli_cpus.into(),
            labs: 1,
        }
    }

    fn beside(self, need: Self) -> impl Iterator<Item = (&'static str, i64, i64)> {
        let all = [
            ("memory", self.memory_mb, need.memory_mb),
            ("CPU", self.milli_cpus, need.milli_cpus),
            ("subnets (or max_labs)", self.labs, need.labs),
        ];
        all.into_iter().filter(|(_, _, need)| *need > 0)
    }

    /// The first thing that there is too little of.
    pub fn lacks(self, need: Self) -> Option<&'static str> {
        self.beside(need).find(|(_, have, need)| have < need).map(|(what, ..)| what)
    }

    fn times(self, need: Self) -> i64 {
        self.beside(need).map(|(_, have, need)| have.max(0) / need).min().unwrap_or_default()
    }

    fn each(self, other: Self, operation: fn(i64, i64) -> i64) -> Self {
        Self {
            memory_mb: operation(self.memory_mb, other.memory_mb),
            milli_cpus: operation(self.milli_cpus, other.milli_cpus),
            labs: operation(self.labs, other.labs),
        }
    }
}

impl Add for Room {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.each(other, i64::add)
    }
}

impl Sub for Room {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.each(other, i64::sub)
    }
}

#[derive(Default, Serialize, ToSchema, sqlx::FromRow)]
pub struct Host {
    pub lab_host_id: String,
    display_name: String,
    endpoint: String,
    /// Takes new labs. A disabled host's labs are still looked after.
    pub enabled: bool,
    /// Disabled, and without warm labs.
    draining: bool,
    /// Its agent and Docker answered in the last 15 seconds.
    pub reachable: bool,
    last_seen_at: Option<DateTime<Utc>>,
    agent_version: Option<String>,
    /// Why it cannot start labs now.
    problem: Option<String>,
    /// Warm labs, orphans and those being removed included.
    pub labs: i64,
    pub orphans: i64,
    #[sqlx(json)]
    pub capacity: Room,
    /// By the labs that are to stay.
    #[sqlx(json)]
    pub reserved: Room,
    /// The part of `reserved` that warm labs would give up.
    #[sqlx(json)]
    pub warm: Room,
    /// By the labs that may exist on the host now, those being removed included.
    #[serde(skip)]
    #[sqlx(json)]
    pub occupied: Room,
    pub free_disk_mb: i64,
    /// The templates' images that it has.
    images: Vec<String>,
    /// Why another could not be pulled.
    image_problem: Option<String>,
    /// Labs that are booting or queued.
    pub starting: i64,
    /// Labs that wait for another to leave.
    #[serde(skip)]
    pub waiting: i64,
    #[serde(skip)]
    pub start_slots: i64,
    #[serde(skip)]
    pub cluster_start_slots: i64,
    /// Its Docker gives containers a user namespace, so it can run nested labs.
    pub remaps_users: bool,
    /// How often the agent found its firewall table changed, and put it back.
    pub firewall_repairs: i64,
    last_firewall_repair_at: Option<DateTime<Utc>>,
}

impl Host {
    /// Why it cannot take a lab, however small.
    pub fn obstacle(&self) -> Option<&str> {
        match &self.problem {
            _ if !self.enabled => Some("disabled"),
            Some(problem) => Some(problem),
            None => (!self.reachable).then_some("not heard from"),
        }
    }

    /// Why it cannot take this lab, whatever room it has.
    fn obstacle_to(&self, spec: &LabSpec) -> Option<&str> {
        let unfit = spec.nested && !self.remaps_users;
        self.obstacle().or(unfit.then_some(
            "a nested lab needs a host that remaps users, and the doctor prints the steps",
        ))
    }

    /// How many labs like this one it boots at once.
    fn start_slots_for(&self, spec: &LabSpec) -> i64 {
        let limited = spec.runs_cluster() && self.cluster_start_slots > 0;
        if limited { self.cluster_start_slots } else { self.start_slots }
    }

    pub fn free(&self) -> Room {
        self.capacity - self.reserved
    }

    /// Whether a lab can start at once, with nobody ahead of it waiting for room.
    pub fn admits(&self, need: Room) -> bool {
        self.waiting == 0 && (self.capacity - self.occupied).lacks(need).is_none()
    }
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    NoHost(String),
    Full(String),
}

fn usable<'a>(hosts: &'a [Host], spec: &LabSpec) -> impl Iterator<Item = &'a Host> {
    hosts.iter().filter(|host| host.obstacle_to(spec).is_none())
}

/// A host that has the image comes first, then one whose disk has room for the lab to reach its limit.
fn best<'a>(hosts: impl Iterator<Item = &'a Host>, spec: &LabSpec) -> Option<&'a Host> {
    hosts.max_by_key(|host| {
        let (free, disk) = (host.free(), host.free_disk_mb >= spec.storage_mb.into());
        (host.images.contains(&spec.image), disk, free.memory_mb, free.milli_cpus, free.labs)
    })
}

/// Fails unless some host could take this lab if it had room.
pub fn any_usable(hosts: &[Host], spec: &LabSpec) -> Result<(), Refusal> {
    if usable(hosts, spec).next().is_some() {
        return Ok(());
    }
    let reason = |host: &Host| Some(format!("{}: {}", host.lab_host_id, host.obstacle_to(spec)?));
    let reasons: Vec<_> = hosts.iter().filter_map(reason).take(HOSTS_NAMED).collect();
    Err(Refusal::NoHost(if hosts.is_empty() {
        "lab_hosts is empty".into()
    } else {
        reasons.join("; ")
    }))
}

/// For a student. Where the host's free room is too little, its warm labs make up the rest.
pub fn for_student<'a>(hosts: &'a [Host], spec: &LabSpec) -> Result<&'a Host, Refusal> {
    let need = Room::of(spec);
    any_usable(hosts, spec)?;
    let lacks = |host: &Host| (host.free() + host.warm).lacks(need);
    let free = best(usable(hosts, spec).filter(|host| host.free().lacks(need).is_none()), spec);
    free.or_else(|| best(usable(hosts, spec).filter(|host| lacks(host).is_none()), spec))
        .ok_or_else(|| {
            let reason =
                |host: &Host| Some(format!("{} is out of {}", host.lab_host_id, lacks(host)?));
            let reasons: Vec<_> =
                usable(hosts, spec).filter_map(reason).take(HOSTS_NAMED).collect();
            Refusal::Full(reasons.join("; "))
        })
}

/// For a pool, which leaves half of a host's start slots to students and waits for nobody's room.
pub fn for_pool<'a>(hosts: &'a [Host], spec: &LabSpec) -> Option<&'a Host> {
    let need = Room::of(spec);
    let idle =
        usable(hosts, spec).filter(|host| host.starting < (host.start_slots_for(spec) + 1) / 2);
    // Where some host has the image, one that cannot get it would only make the pool back off.
    let anywhere = usable(hosts, spec).any(|host| host.images.contains(&spec.image));
    let able = idle.filter(|host| !anywhere || host.images.contains(&spec.image));
    best(able.filter(|host| host.free().lacks(need).is_none() && host.admits(need)), spec)
}

/// How many of a host's waiting labs, which need this much each, may start now.
pub fn admissible(host: &Host, waiting: &[Room]) -> usize {
    // With nothing left to leave, the capacity has been lowered since. The promise stands.
    if host.occupied.labs + waiting.len() as i64 <= host.reserved.labs {
        return waiting.len();
    }
    let mut vacant = host.capacity - host.occupied;
    let fits = |need: &&Room| {
        let fits = vacant.lacks(**need).is_none();
        vacant = vacant - **need;
        fits
    };
    waiting.iter().take_while(fits).count()
}

/// How many more students' labs like this one fit.
pub fn room_for(hosts: &[Host], spec: &LabSpec) -> i64 {
    let need = Room::of(spec);
    usable(hosts, spec).map(|host| (host.free() + host.warm).times(need)).sum()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn room(memory_mb: i64, labs: i64) -> Room {
        Room { memory_mb, milli_cpus: 0, labs }
    }

    fn spec(memory_mb: i64) -> LabSpec {
        LabSpec {
            reserve_memory_mb: memory_mb as u32,
            image: "lab".into(),
            storage_mb: 10,
            ..LabSpec::default()
        }
    }

    fn host(id: &str, capacity: Room, reserved: Room) -> Host {
        Host {
            lab_host_id: id.into(),
            enabled: true,
            reachable: true,
            capacity,
            reserved,
            ..Host::default()
        }
    }

    #[test]
    fn free_room_comes_before_warm_labs_and_a_refusal_says_what_ran_out() {
        let hosts = [
            Host { enabled: false, ..host("off", room(900, 9), room(0, 0)) },
            host("no-subnet", room(900, 1), room(10, 1)),
            Host { warm: room(500, 5), ..host("warm", room(500, 9), room(500, 5)) },
            host("free", room(100, 9), room(0, 0)),
        ];
        let chosen =
            |hosts, memory| for_student(hosts, &spec(memory)).map(|host| &*host.lab_host_id);
        assert_eq!((chosen(&hosts, 100), chosen(&hosts, 200)), (Ok("free"), Ok("warm")));
        assert_eq!(chosen(&hosts[..1], 1), Err(Refusal::NoHost("off: disabled".into())));
        let full = "no-subnet is out of subnets (or max_labs); warm is out of memory";
        assert_eq!(chosen(&hosts[..3], 600), Err(Refusal::Full(full.into())));
    }

    #[test]
    fn the_image_counts_for_more_than_disk_and_disk_for_more_than_memory() {
        let hosts = [
            host("memory", room(900, 9), room(0, 0)),
            Host { free_disk_mb: 10, ..host("disk", room(500, 9), room(0, 0)) },
            Host { images: vec!["lab".into()], ..host("image", room(100, 9), room(0, 0)) },
        ];
        let chosen =
            [100, 200, 600].map(|memory| &*for_student(&hosts, &spec(memory)).unwrap().lab_host_id);
        assert_eq!(chosen, ["image", "disk", "memory"]);
    }

    #[test]
    fn a_nested_lab_goes_only_to_a_host_that_remaps_users() {
        let nested = LabSpec { nested: true, ..spec(100) };
        let idle = |id, memory| Host { start_slots: 8, ..host(id, room(memory, 9), room(0, 0)) };
        let hosts = [idle("large", 900), Host { remaps_users: true, ..idle("remapped", 200) }];
        assert_eq!(for_student(&hosts, &nested).unwrap().lab_host_id, "remapped");
        assert_eq!(for_pool(&hosts, &nested).unwrap().lab_host_id, "remapped");
        assert_eq!((room_for(&hosts, &nested), room_for(&hosts, &spec(100))), (2, 11));
        let refusal = for_student(&hosts[..1], &nested).err();
        assert!(matches!(refusal, Some(Refusal::NoHost(why)) if why.contains("remaps users")));
    }

    #[test]
    fn a_pool_of_clusters_leaves_students_half_of_the_slots_for_clusters() {
        let busy = host("busy", room(900, 9), room(0, 0));
        let hosts = [Host { starting: 1, start_slots: 8, cluster_start_slots: 2, ..busy }];
        assert!(for_pool(&hosts, &spec(100)).is_some());
        assert!(for_pool(&hosts, &LabSpec { privileged: true, ..spec(100) }).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn exactly_as_many_labs_are_placed_as_there_was_said_to_be_room_for(
            sizes in prop::collection::vec((0..2000i64, 0..20i64), 1..4), memory in 0..300i64,
        ) {
            let new = |(id, (memory, labs)): (usize, _)| host(&id.to_string(), room(memory, labs), Room::default());
            let mut hosts: Vec<_> = sizes.into_iter().enumerate().map(new).collect();
            let (need, mut placed) = (room(memory, 1), 0);
            let promised = room_for(&hosts, &spec(memory));
            while let Ok(chosen) = for_student(&hosts, &spec(memory)) {
                let index: usize = chosen.lab_host_id.parse().unwrap();
                hosts[index].reserved = hosts[index].reserved + need;
                prop_assert!(hosts[index].free().memory_mb >= 0 && hosts[index].free().labs >= 0);
                placed += 1;
            }
            prop_assert_eq!(placed, promised);
        }
    }
}
