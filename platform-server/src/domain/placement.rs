//! Which host gets a new lab.

use rootnode_api::Resources;
use rootnode_proto::labhost::LabSpec;

/// Keeps an error short on a large fleet.
const HOSTS_NAMED: usize = 3;

pub fn need(spec: &LabSpec) -> Resources {
    Resources {
        memory_mb: spec.reserve_memory_mb.into(),
        milli_cpus: spec.reserve_milli_cpus.into(),
        labs: 1,
    }
}

fn compare(have: Resources, need: Resources) -> impl Iterator<Item = (&'static str, i64, i64)> {
    let all = [
        ("memory", have.memory_mb, need.memory_mb),
        ("CPU", have.milli_cpus, need.milli_cpus),
        ("subnets (or max_labs)", have.labs, need.labs),
    ];
    all.into_iter().filter(|(_, _, need)| *need > 0)
}

/// The first thing that there is too little of.
pub fn shortage(have: Resources, need: Resources) -> Option<&'static str> {
    compare(have, need).find(|(_, have, need)| have < need).map(|(what, ..)| what)
}

fn fits(have: Resources, need: Resources) -> bool {
    shortage(have, need).is_none()
}

#[derive(Default)]
pub struct Host {
    /// What the API shows of it.
    pub status: rootnode_api::Host,
    /// By the labs that may exist on the host now, those being removed included.
    pub occupied: Resources,
    /// By the labs whose removal keeps failing. Nobody is promised it.
    pub blocked: Resources,
    /// Labs that wait for another to leave.
    pub waiting: i64,
    pub start_slots: i64,
    pub cluster_start_slots: i64,
    /// The newest [`LabSpec::version`] that its agent can honour.
    pub spec_version: u32,
}

impl Host {
    pub fn id(&self) -> &str {
        &self.status.lab_host_id
    }

    /// Why it cannot take a lab, however small.
    pub fn obstacle(&self) -> Option<&str> {
        match &self.status.problem {
            _ if !self.status.enabled => Some("disabled"),
            Some(problem) => Some(problem),
            None => (!self.status.reachable).then_some("not heard from"),
        }
    }

    /// Why it cannot take this lab, whatever room it has. `version` is the spec's.
    fn obstacle_to(&self, spec: &LabSpec, version: u32) -> Option<&str> {
        let too_old = "its agent needs an upgrade for a key that the template sets";
        let unmapped =
            "a nested lab needs a host that remaps users, and the doctor prints the steps";
        self.obstacle()
            .or((version > self.spec_version).then_some(too_old))
            .or((spec.nested && !self.status.remaps_users).then_some(unmapped))
    }

    /// How many labs like this one it boots at once.
    fn start_slots_for(&self, spec: &LabSpec) -> i64 {
        let limited = spec.runs_cluster() && self.cluster_start_slots > 0;
        if limited { self.cluster_start_slots } else { self.start_slots }
    }

    fn has_image(&self, spec: &LabSpec) -> bool {
        self.status.images.contains(&spec.image)
    }

    pub fn free(&self) -> Resources {
        self.status.capacity - self.status.reserved - self.blocked
    }

    /// What is free once its warm labs are given up.
    fn available(&self) -> Resources {
        self.free() + self.status.warm
    }

    /// Whether a lab can start at once, with nobody ahead of it waiting for room.
    pub fn admits(&self, need: Resources) -> bool {
        self.waiting == 0 && fits(self.status.capacity - self.occupied, need)
    }

    /// Counts a lab that has just been admitted.
    pub fn start(&mut self, need: Resources) {
        (self.status.reserved, self.occupied) = (self.status.reserved + need, self.occupied + need);
        self.status.starting += 1;
    }

    /// Such as `lab-1 is out of memory`.
    pub fn out_of(&self, what: &str) -> String {
        let held = match self.blocked.labs {
            0 => String::new(),
            labs => format!(", as {labs} of its labs cannot be removed (see GET /hosts)"),
        };
        format!("{} is out of {what}{held}", self.id())
    }
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    NoHost(String),
    Full(String),
}

fn usable<'a>(hosts: &'a [Host], spec: &LabSpec) -> impl Iterator<Item = &'a Host> + Clone {
    let version = spec.version();
    hosts.iter().filter(move |host| host.obstacle_to(spec, version).is_none())
}

/// A host that has the image comes first, then one whose disk has room for the lab to reach its limit.
fn best<'a>(hosts: impl Iterator<Item = &'a Host>, spec: &LabSpec) -> Option<&'a Host> {
    hosts.max_by_key(|host| {
        let (free, disk) = (host.free(), host.status.free_disk_mb >= spec.storage_mb.into());
        (host.has_image(spec), disk, free.memory_mb, free.milli_cpus, free.labs)
    })
}

fn some_of(reasons: impl Iterator<Item = String>) -> String {
    reasons.take(HOSTS_NAMED).collect::<Vec<_>>().join("; ")
}

/// Fails unless some host could take this lab if it had room.
pub fn any_usable(hosts: &[Host], spec: &LabSpec) -> Result<(), Refusal> {
    if usable(hosts, spec).next().is_some() {
        return Ok(());
    }
    let reason =
        |host: &Host| Some(format!("{}: {}", host.id(), host.obstacle_to(spec, spec.version())?));
    Err(Refusal::NoHost(if hosts.is_empty() {
        "lab_hosts is empty".into()
    } else {
        some_of(hosts.iter().filter_map(reason))
    }))
}

/// For a student. Where the host's free room is too little, its warm labs make up the rest.
pub fn for_student<'a>(hosts: &'a [Host], spec: &LabSpec) -> Result<&'a Host, Refusal> {
    any_usable(hosts, spec)?;
    let (usable, need) = (usable(hosts, spec), need(spec));
    let reason = |host: &Host| Some(host.out_of(shortage(host.available(), need)?));
    best(usable.clone().filter(|host| fits(host.free(), need)), spec)
        .or_else(|| best(usable.clone().filter(|host| fits(host.available(), need)), spec))
        .ok_or_else(|| Refusal::Full(some_of(usable.filter_map(reason))))
}

/// For a pool, which leaves half of a host's start slots to students and waits for nobody's room.
pub fn for_pool<'a>(hosts: &'a [Host], spec: &LabSpec) -> Option<&'a Host> {
    let (usable, need) = (usable(hosts, spec), need(spec));
    // Where some host has the image, one that cannot get it would only make the pool back off.
    let anywhere = usable.clone().any(|host| host.has_image(spec));
    let idle = usable.filter(|host| host.status.starting < (host.start_slots_for(spec) + 1) / 2);
    let able = idle.filter(|host| !anywhere || host.has_image(spec));
    best(able.filter(|host| fits(host.free(), need) && host.admits(need)), spec)
}

/// How many of a host's waiting labs, which need this much each, may start now.
pub fn admissible(host: &Host, waiting: &[Resources]) -> usize {
    // With nothing left to leave, the capacity has been lowered since. The promise stands.
    if host.occupied.labs + waiting.len() as i64 <= host.status.reserved.labs {
        return waiting.len();
    }
    let mut vacant = host.status.capacity - host.occupied;
    let admitted = |need: &&Resources| {
        let admitted = fits(vacant, **need);
        vacant = vacant - **need;
        admitted
    };
    waiting.iter().take_while(admitted).count()
}

/// How many of the waiting labs, from the last, were promised the room of a lab that is not leaving.
pub fn stranded(host: &Host, waiting: &[Resources]) -> usize {
    let mut free = host.free();
    let stranded = |need: &&Resources| {
        free = free + **need;
        host.blocked.labs > 0 && !fits(free, **need)
    };
    waiting.iter().rev().take_while(stranded).count()
}

/// How many more students' labs like this one fit.
pub fn room_for(hosts: &[Host], spec: &LabSpec) -> i64 {
    let times = |host: &Host| {
        let each = compare(host.available(), need(spec)).map(|(_, have, need)| have.max(0) / need);
        each.min().unwrap_or_default()
    };
    usable(hosts, spec).map(times).sum()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn room(memory_mb: i64, labs: i64) -> Resources {
        Resources { memory_mb, milli_cpus: 0, labs }
    }

    fn spec(memory_mb: i64) -> LabSpec {
        LabSpec {
            reserve_memory_mb: memory_mb as u32,
            image: "lab".into(),
            storage_mb: 10,
            ..LabSpec::default()
        }
    }

    fn host(id: &str, capacity: Resources, change: impl FnOnce(&mut rootnode_api::Host)) -> Host {
        let mut status = rootnode_api::Host {
            lab_host_id: id.into(),
            enabled: true,
            reachable: true,
            capacity,
            ..Default::default()
        };
        change(&mut status);
        Host { status, start_slots: 8, spec_version: LabSpec::VERSION, ..Host::default() }
    }

    #[test]
    fn free_room_comes_before_warm_labs_and_a_refusal_says_what_ran_out() {
        let hosts = [
            host("off", room(900, 9), |host| host.enabled = false),
            host("no-subnet", room(900, 1), |host| host.reserved = room(10, 1)),
            host("warm", room(500, 9), |host| [host.reserved, host.warm] = [room(500, 5); 2]),
            host("free", room(100, 9), |_| ()),
        ];
        let chosen = |hosts, memory| for_student(hosts, &spec(memory)).map(Host::id);
        assert_eq!((chosen(&hosts, 100), chosen(&hosts, 200)), (Ok("free"), Ok("warm")));
        assert_eq!(chosen(&hosts[..1], 1), Err(Refusal::NoHost("off: disabled".into())));
        let full = "no-subnet is out of subnets (or max_labs); warm is out of memory";
        assert_eq!(chosen(&hosts[..3], 600), Err(Refusal::Full(full.into())));
    }

    #[test]
    fn the_image_counts_for_more_than_disk_and_disk_for_more_than_memory() {
        let hosts = [
            host("memory", room(900, 9), |_| ()),
            host("disk", room(500, 9), |host| host.free_disk_mb = 10),
            host("image", room(100, 9), |host| host.images = vec!["lab".into()]),
        ];
        let chosen = [100, 200, 600].map(|memory| for_student(&hosts, &spec(memory)).unwrap().id());
        assert_eq!(chosen, ["image", "disk", "memory"]);
    }

    #[test]
    fn a_nested_lab_goes_only_to_a_host_that_knows_the_key_and_remaps_users() {
        let nested = LabSpec { nested: true, ..spec(100) };
        let remapped = |id, memory| host(id, room(memory, 9), |host| host.remaps_users = true);
        let hosts = [
            host("large", room(900, 9), |_| ()),
            Host { spec_version: LabSpec::FIRST_VERSION, ..remapped("old", 300) },
            remapped("able", 200),
        ];
        assert_eq!(for_student(&hosts, &nested).unwrap().id(), "able");
        assert_eq!(for_pool(&hosts, &nested).unwrap().id(), "able");
        assert_eq!((room_for(&hosts, &nested), room_for(&hosts, &spec(100))), (2, 14));
        let Err(Refusal::NoHost(why)) = any_usable(&hosts[..2], &nested) else { panic!() };
        assert!(why.contains("remaps users") && why.contains("old: its agent needs an upgrade"));
    }

    #[test]
    fn a_pool_of_clusters_leaves_students_half_of_the_slots_for_clusters() {
        let busy = host("busy", room(900, 9), |host| host.starting = 1);
        let hosts = [Host { cluster_start_slots: 2, ..busy }];
        assert!(for_pool(&hosts, &spec(100)).is_some());
        assert!(for_pool(&hosts, &LabSpec { privileged: true, ..spec(100) }).is_none());
    }

    #[test]
    fn only_as_many_waiting_labs_are_stranded_as_the_blocked_ones_keep_out() {
        let waiting = [room(100, 1); 3];
        let promised = || host("full", room(300, 9), |host| host.reserved = room(300, 3));
        let behind = |labs| Host { blocked: room(100 * labs, labs), ..promised() };
        assert_eq!([0, 1, 3].map(|labs| stranded(&behind(labs), &waiting)), [0, 1, 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn exactly_as_many_labs_are_placed_as_there_was_said_to_be_room_for(
            sizes in prop::collection::vec((0..2000i64, 0..20i64), 1..4), memory in 0..300i64,
        ) {
            let new = |(id, (memory, labs)): (usize, _)| host(&id.to_string(), room(memory, labs), |_| ());
            let mut hosts: Vec<_> = sizes.into_iter().enumerate().map(new).collect();
            let (promised, mut placed) = (room_for(&hosts, &spec(memory)), 0);
            while let Ok(chosen) = for_student(&hosts, &spec(memory)) {
                let index: usize = chosen.id().parse().unwrap();
                hosts[index].start(room(memory, 1));
                prop_assert!(hosts[index].free().memory_mb >= 0 && hosts[index].free().labs >= 0);
                placed += 1;
            }
            prop_assert_eq!(placed, promised);
        }
    }
}
