//! A real server and database, with simulated hosts that are full of labs.

use std::{fmt, time::Duration};

use rootnode_proto::labhost::{Target, WantedLab};
use rootnode_tests::{
    api::{items, text},
    usage,
    wait::until,
    world::{World, policy},
};

use crate::simulated;

/// These three are the usual size.
const HOSTS: u16 = 10;
const STUDENTS: u16 = 200;
const WARM: u16 = 30;

const LABS_PER_HOST: u32 = 200;
const ORPHANS_PER_HOST: u32 = 5;
const EVENTS_PER_ENVIRONMENT: u32 = 20;
const REFUSALS_PER_ENVIRONMENT: u32 = 3;
const IDLE: Duration = Duration::from_secs(10);

/// A host that stays, and one of its students.
pub const HOST: &str = "simulated-1";
pub const STUDENT: &str = "00000001001";
/// Nothing listens there, on the platform's own loopback.
pub const NOWHERE: &str = "https://127.0.0.1:20000";

/// Its templates are `lab`, `warm`, and `huge`, which fits no host.
pub struct Fleet {
    pub world: World,
    times: u16,
}

impl Fleet {
    /// `times` the usual size.
    pub fn new(times: u16) -> anyhow::Result<Self> {
        let fleet = Self { world: World::new(&[]), times };
        let World { api, platform, .. } = &fleet.world;
        api.destroy(&api.create("model", "lab")).expect(200);
        platform.kill_server();
        fleet.world.host().kill_agent();
        platform.sql("UPDATE lab_hosts SET enabled = false, removed_at = now()");
        fleet.add_hosts(1, HOSTS * times);
        platform.sql("VACUUM ANALYZE");
        fleet.start_agents()?;

        let warm = format!("warm: {}", WARM * times);
        let huge = ("huge", "memory_mb: 2000000, reserve_memory_mb: 2000000");
        fleet.world.write_policy(&policy(&[("warm", &warm), huge]).replace("200ms", "60s"));
        platform.start_server().wait_until_healthy();
        fleet.wait_for_rest();
        // Or the first timings would share the machine with the work of writing all that out.
        platform.sql("VACUUM ANALYZE host_load, host_status, orphans");
        platform.sql("CHECKPOINT");
        Ok(fleet)
    }

    /// Their rows are copies of the model's, made in SQL. A student's id is that of their lab.
    fn add_hosts(&self, first: u16, last: u16) {
        self.world.platform.sql(&format!(
            "INSERT INTO lab_hosts
               SELECT 'simulated-' || h, '', 'https://127.0.0.1:' || 20000 + h, tls_ca_path, tls_cert_path, tls_key_path
               FROM lab_hosts, generate_series({first}, {last}) h WHERE lab_host_id = 'host-1';
             CREATE TEMPORARY TABLE made AS
               SELECT gen_random_uuid() AS id, 'simulated-' || h AS host, lpad((h * 1000 + n)::text, 11, '0') AS lab
               FROM generate_series({first}, {last}) h, generate_series(1, {LABS_PER_HOST}) n;
             INSERT INTO labs (lab_id, lab_host_id, environment_id, spec, template, admitted, container_id,
                               sent_generation, reported_generation, settled_generation, ready_generation)
               SELECT lab, host, id, spec, template, true, lab, 1, 1, 1, 1
               FROM made, labs WHERE lab_host_id = 'host-1';
             INSERT INTO environments (environment_id, student_id, lab_host_id, lab_id, status, routing_token,
                                       template, idle_after, last_active_at, image_ref, cpu_limit, mem_limit_mb,
                                       pids_limit, storage_limit_mb)
               SELECT id, lab, host, lab, 'running', md5(lab), template, idle_after, now(), image_ref, 1, 1, 1, 1
               FROM made, environments WHERE student_id = 'model';
             SET LOCAL session_replication_role = replica;  -- checks no foreign key, which is slow
             INSERT INTO environment_events (environment_id, event_type, actor, detail)
               SELECT id, 'extended', 'system', '{{}}' FROM generate_series(1, {EVENTS_PER_ENVIRONMENT}), made;
             INSERT INTO egress_refusals
               SELECT id, n || '.example', 'NOT_ALLOWED', 1, now()
               FROM generate_series(1, {REFUSALS_PER_ENVIRONMENT}) n, made;
             INSERT INTO kept_work (student_id, template, archive) SELECT lab, 'lab', lab::bytea FROM made"
        ));
    }

    fn start_agents(&self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for host in 1..=HOSTS * self.times {
            let lab = |number| WantedLab {
                lab_id: format!("{:011}", u32::from(host) * 1000 + number),
                generation: 1,
                target: Target::Running.into(),
                ..Default::default()
            };
            let labs = (1..=LABS_PER_HOST + ORPHANS_PER_HOST).map(lab).map(simulated::report);
            let (id, address) = (format!("simulated-{host}"), ([127, 0, 0, 1], 20000 + host));
            let _entered = runtime.enter();
            simulated::start(&self.world.pki(), &id, address.into(), labs.collect())?;
        }
        // The agents listen on the platform's loopback, so their thread is started there.
        let serve = move || runtime.block_on(std::future::pending::<()>());
        self.world.platform.machine.network.enter(|| std::thread::spawn(serve));
        Ok(())
    }

    /// Until the pool is full and no host is at work, so that one figure does not pay for another.
    pub fn wait_for_rest(&self) {
        let World { api, platform, .. } = &self.world;
        let full = |pools: &Vec<serde_json::Value>| pools.iter().all(|p| p["ready"] == p["warm"]);
        until("the pool", || items(api.get("/pools")), full);
        let busy = "SELECT count(*) FROM labs WHERE released_at IS NULL AND settled_generation < generation";
        until("the hosts", || platform.sql(busy), |count| count == "0");
    }

    pub fn roster(&self, cohort: &str) -> Vec<String> {
        (0..STUDENTS * self.times).map(|number| format!("{cohort}-{number}")).collect()
    }

    /// Adds a host that has labs and no agent.
    pub fn lost_host(&self) -> String {
        let number = self.world.platform.sql("SELECT count(*) FROM lab_hosts");
        let number = number.parse().expect("a count");
        self.add_hosts(number, number);
        format!("simulated-{number}")
    }

    /// The host and lab id of an orphan that nobody has asked to remove.
    pub fn orphan(&self) -> [String; 2] {
        let orphans = items(self.world.api.get("/orphans"));
        let orphan = orphans.iter().find(|orphan| orphan["removing"] == false).expect("an orphan");
        ["lab_host_id", "lab_id"].map(|field| text(&orphan[field]).into())
    }

    /// A student who has kept work.
    pub fn student_with_work(&self) -> String {
        self.world.platform.sql("SELECT max(student_id) FROM kept_work")
    }
}

impl fmt::Display for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [hosts, warm, students] = [HOSTS, WARM, STUDENTS].map(|usual| usual * self.times);
        let environments = u32::from(hosts) * LABS_PER_HOST;
        write!(
            f,
            "{hosts} hosts, {environments} environments, {warm} warm labs, a cohort of {students}"
        )
    }
}

pub fn print_idle(fleets: &[Fleet; 2]) {
    let pids = |service| {
        let pid = |fleet: &Fleet| fleet.world.platform.machine.service_pid(service);
        fleets.each_ref().map(|fleet| pid(fleet).as_raw().unsigned_abs())
    };
    let (servers, databases) = (pids("server-7080"), pids("postgres"));
    let shares = usage::cpu_shares(&[servers, databases].concat(), || std::thread::sleep(IDLE));
    println!("| Idle | Usual | Ten times |\n|---|--:|--:|");
    for (name, shares) in ["Server", "PostgreSQL"].into_iter().zip(shares.chunks(2)) {
        println!("| {name}, % of a core | {:.1} | {:.1} |", shares[0] * 100.0, shares[1] * 100.0);
    }
    let [usual, large] = servers.map(usage::resident_mb);
    println!("| Server, resident MB | {usual:.0} | {large:.0} |\n");
}
