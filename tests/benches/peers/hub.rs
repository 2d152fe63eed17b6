//! JupyterHub with DockerSpawner, on a host of its own that is set up as ours is.

use std::fs;

use nix::sys::signal::Signal;
use rootnode_tests::{
    api::Api,
    command::command,
    image, postgres,
    wait::until_ok,
    world::{LabHost, World},
};
use serde_json::json;

use crate::wrk::Load;

pub const USERS: usize = 1000;
pub const PROXY_PORT: u16 = 8000;
const TOKEN: &str = "a-token-for-the-sealed-world";

pub struct Hub {
    pub host: LabHost,
    api: Api,
    url: String,
}

impl Hub {
    /// Its users are `u0` to `u999`. Requests go straight to the hub, and spare it its proxy.
    pub fn start(world: &mut World) -> Self {
        world.add_host();
        let host = world.hosts.pop().expect("the new host");
        host.kill_agent();
        host.machine.stop("proxy", Signal::SIGKILL);
        host.machine.sh("nft flush ruleset");
        host.docker(&["network", "create", "--subnet=10.251.0.0/16", "hub"]);
        let cluster = host.file("postgres");
        postgres::init(&cluster, TOKEN).expect("initdb");
        host.machine.start("postgres", &postgres::server(&cluster, 5432).expect("postgres"));
        until_ok("PostgreSQL", || postgres::sql(&cluster, 5432, "postgres", "SELECT"));

        fs::write(host.file("hub.json"), config(&host).to_string()).expect("writing its settings");
        let mut hub = command("env", ["-C".as_ref(), host.machine.dir.as_os_str()]);
        hub.args(["jupyterhub", "-f", "hub.json"]).env("DOCKER_HOST", host.docker_host());
        host.machine.start("hub", &hub);
        let url = format!("http://{}:8081/hub/api", host.address);
        let api = Api::new(&url, "", Some(world.platform.machine.network.clone()))
            .with("Authorization", &format!("token {TOKEN}"));
        until_ok("JupyterHub", || api.try_send("GET", "/proxy", "")).expect(200);
        let usernames: Vec<_> = (0..USERS).map(|number| format!("u{number}")).collect();
        api.send("POST", "/users", &json!({ "usernames": usernames }).to_string()).expect(201);
        Self { host, api, url }
    }

    /// Returns once the server answers HTTP and has its route.
    pub fn create(&self, user: usize) {
        self.api.send("POST", &format!("/users/u{user}/server"), "").expect(201);
    }

    pub fn destroy(&self, user: usize) {
        self.api.send("DELETE", &format!("/users/u{user}/server"), "").expect(204);
    }

    pub fn load(&self, path: &str, connections: usize) -> Load {
        let headers = vec![("Authorization".into(), format!("token {TOKEN}"))];
        Load { url: format!("{}{path}", self.url), headers, connections }
    }

    pub fn count(&self, path: &str) -> usize {
        rootnode_tests::api::items(self.api.get(path)).len()
    }
}

/// No log, throttle, image check or login, and no answer before the work is done.
fn config(host: &LabHost) -> serde_json::Value {
    let scopes = ["admin:users", "admin:servers", "proxy"];
    json!({
        "JupyterHub": {
            "bind_url": format!("http://{}:{PROXY_PORT}", host.address),
            "hub_ip": host.address,
            "db_url": postgres::url(TOKEN, 5432, "postgres").replace("postgres:/", "postgresql+psycopg2:/"),
            "log_level": "ERROR",
            "authenticator_class": "null",
            "spawner_class": "docker",
            "concurrent_spawn_limit": 0,
            "api_page_max_limit": USERS,
            "tornado_settings": { "slow_spawn_timeout": 240, "slow_stop_timeout": 240 },
            "services": [{ "name": "bench", "api_token": TOKEN }],
            "load_roles": [{ "name": "bench", "services": ["bench"], "scopes": scopes }],
        },
        "ConfigurableHTTPProxy": { "log_level": "error" },
        "DockerSpawner": {
            "image": image::NAME,
            "pull_policy": "skip",
            "cmd": ["/bin/standin-lab"],
            "port": 80,
            "network_name": "hub",
            "use_internal_ip": true,
            "remove": true,
            "start_timeout": 240,
            "cpu_limit": 1.0,
            "mem_limit": "256M",
            "extra_host_config": { "pids_limit": 4096, "cap_add": ["NET_ADMIN", "NET_RAW"] },
        },
    })
}
