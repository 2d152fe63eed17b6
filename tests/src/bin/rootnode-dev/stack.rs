//! Brings the stack up, and takes it down with its labs and rules when dropped.

use std::{
    env, fs,
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    path::Path,
};

use anyhow::{Context, ensure};
use rootnode_tests::{
    api::{self, Api},
    command::{as_user, command, run},
    image, postgres,
};

use crate::{
    files::{self, Files, HOST_ID},
    supervisor::Supervisor,
};

const DEFAULT_DOCKER: &str = "unix:///var/run/docker.sock";

pub struct Stack {
    pub api: Api,
    pub supervisor: Supervisor,
    pub files: Files,
    key: String,
    password: String,
    docker_host: String,
    api_port: u16,
    agent_port: u16,
    gateway_port: u16,
    postgres_port: u16,
}

/// The usual port if it is free, and otherwise any.
fn port(usual: u16) -> anyhow::Result<u16> {
    let bind = |port| TcpListener::bind(("127.0.0.1", port));
    Ok(bind(usual).or_else(|_| bind(0))?.local_addr()?.port())
}

impl Stack {
    pub fn prepare(dir: &Path) -> anyhow::Result<Self> {
        let other_agent =
            UnixStream::connect_addr(&SocketAddr::from_abstract_name("labhost-agent")?);
        ensure!(
            other_agent.is_err(),
            "a labhost-agent already runs on this machine: stop it first"
        );
        let files = Files::prepare(dir)?;
        let _ = fs::remove_file(files.dir.join("env"));
        let (key, api_port) = (files::secret(&files.dir, "key")?, port(7080)?);
        Ok(Self {
            api: Api::new(&format!("http://127.0.0.1:{api_port}"), &key, None),
            supervisor: Supervisor::new(&files.dir),
            password: files::secret(&files.dir, "password")?,
            docker_host: env::var("DOCKER_HOST").unwrap_or_else(|_| DEFAULT_DOCKER.into()),
            agent_port: port(7443)?,
            gateway_port: port(7081)?,
            postgres_port: port(7432)?,
            api_port,
            key,
            files,
        })
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        self.find_docker()?;
        println!("Building the image {}", image::NAME);
        let earlier = self.docker(&["images", "--quiet", image::NAME])?;
        image::import(
            &self.docker_host,
            image::NAME,
            &image::root_files(&["/usr/bin/curl"])?,
            &[],
        )?;
        // It stays if a container uses it.
        let _ = self.docker(&["rmi", &earlier]);

        let (dir, view) = (&self.files.dir, &self.files.view);
        let (cluster, port) = (view.join("postgres"), self.postgres_port);
        postgres::init(&cluster, &self.password)?;
        self.supervisor.start("postgres", &postgres::server(&cluster, port)?)?;
        self.supervisor.wait_for(|| postgres::sql(&cluster, port, "postgres", "SELECT"))?;

        let mut proxy = command(view.join("bin/egress-proxy"), ["--allowlist"]);
        proxy
            .arg(view.join("config/allowlist.conf"))
            .arg("--control-socket")
            .arg(view.join("proxy/control.sock"));
        self.supervisor.start("egress-proxy", &as_user("nobody", &proxy))?;
        self.supervisor.wait_for(|| Ok(UnixStream::connect(view.join("proxy/control.sock"))?))?;

        let mut agent = command(view.join("bin/labhost-agent"), ["serve", "--host-id", HOST_ID]);
        agent
            .args(["--listen", &format!("127.0.0.1:{}", self.agent_port)])
            .args(["--installation", &self.files.installation, "--docker-host", &self.docker_host])
            .args(["--pki-dir".into(), dir.join("pki"), "--state-dir".into(), dir.join("agent")])
            .args(["--proxy-socket".into(), view.join("proxy/control.sock")])
            // A developer's disk is often fuller than a lab host's, and queues would outlive the stack.
            .args(["--min-free-disk-mb=1024", "--uplink-mbit=0"])
            .envs(env::vars().filter(|(name, _)| name == "ROOTNODE_SUBNET_POOL"));
        self.supervisor.start("labhost-agent", &agent)?;

        let seed = include_str!("../../../../config/lab-hosts.seed.yaml")
            .replace("labhost-01", HOST_ID)
            .replace(":7443", &format!(":{}", self.agent_port));
        files::write(&dir.join("config/lab-hosts.seed.yaml"), &seed, 0o644)?;
        let mut server = command(view.join("bin/platform-server"), ["serve", "--config-dir"]);
        server
            .arg(dir.join("config"))
            .args(["--listen", &format!("127.0.0.1:{}", self.api_port)])
            .args(["--gateway-url", &self.gateway_url()])
            .envs([("DATABASE_URL", self.database_url()), ("ROOTNODE_KEY", self.key.clone())]);
        self.supervisor.start("platform-server", &server)?;
        self.supervisor.wait_for(|| {
            let health = self.api.try_send("GET", "/health", "")?;
            ensure!(health.status == 200, "{}", health.body["detail"]);
            Ok(())
        })?;
        self.start_gateway()
    }

    /// Browsers and curl take every name under `localhost` for loopback.
    fn gateway_url(&self) -> String {
        format!("http://lab.localhost:{}", self.gateway_port)
    }

    /// After the server, whose migrations make what the gateway's role is granted.
    fn start_gateway(&mut self) -> anyhow::Result<()> {
        let (dir, view, port) = (&self.files.dir, &self.files.view, self.postgres_port);
        let password = files::secret(dir, "gateway-password")?;
        postgres::sql(
            &view.join("postgres"),
            port,
            "postgres",
            &postgres::gateway_role(&password),
        )?;
        let listen = format!("127.0.0.1:{}", self.gateway_port);
        let mut gateway =
            command(view.join("bin/platform-server"), ["gateway", "--listen", &listen]);
        gateway
            .args(["--gateway-url", &self.gateway_url(), "--pki-dir"])
            .arg(dir.join("pki"))
            // A load test on one machine has few labs to spread its sockets over.
            .arg("--connections-per-lab=4096")
            .env(
                "ROOTNODE_GATEWAY_DATABASE_URL",
                postgres::gateway_url(&password, port, "postgres"),
            );
        self.supervisor.start("gateway", &gateway)?;
        let visitor = Api::new(&format!("http://{listen}"), "", None);
        self.supervisor.wait_for(|| visitor.try_send("GET", "/", "")).map(drop)
    }

    fn docker(&self, args: &[&str]) -> anyhow::Result<String> {
        run(command("docker", ["-H", &self.docker_host]).args(args))
    }

    fn find_docker(&mut self) -> anyhow::Result<()> {
        let found = self.docker(&["version"]);
        if found.is_ok() || env::var_os("DOCKER_HOST").is_some() {
            return found.map(drop).context("the Docker that DOCKER_HOST names does not answer");
        }
        // Beside the view, so that the developer's own `docker` can reach it.
        let view = &self.files.view;
        self.docker_host = format!("unix://{}.sock", view.display());
        println!("No Docker is running. Starting a private one at {}", self.docker_host);
        fs::write(view.join("daemon.json"), rootnode_tests::world::daemon_settings().to_string())?;
        let mut dockerd = command(
            "dockerd",
            ["-H", &self.docker_host, "--exec-opt=native.cgroupdriver=cgroupfs"],
        );
        dockerd
            .arg(format!("--cgroup-parent=/rootnode-{}", self.files.installation))
            .args([
                "--config-file".into(),
                view.join("daemon.json"),
                "--pidfile".into(),
                view.join("docker.pid"),
            ])
            .args([
                "--data-root".into(),
                self.files.dir.join("docker"),
                "--exec-root".into(),
                view.join("docker"),
            ]);
        self.supervisor.start("dockerd", &dockerd)?;
        self.supervisor
            .wait_for(|| run(&mut command("docker", ["-H", &self.docker_host, "version"])))
            .map(drop)
    }

    fn database_url(&self) -> String {
        postgres::url(&self.password, self.postgres_port, "postgres")
    }

    pub fn announce(&self) -> anyhow::Result<()> {
        let pki = |name| self.files.dir.join("pki").join(name).display().to_string();
        let url = format!("http://127.0.0.1:{}", self.api_port);
        let lines = [
            ("ROOTNODE_URL", url.clone()),
            ("ROOTNODE_KEY", self.key.clone()),
            ("DATABASE_URL", self.database_url()),
            ("AGENT_ADDR", format!("127.0.0.1:{}", self.agent_port)),
            ("AGENT_CA", pki("ca.crt")),
            ("AGENT_CLIENT_CERT", pki("controller.crt")),
            ("AGENT_CLIENT_KEY", pki("controller.key")),
        ];
        let quoted = |value: String| match value
            .contains(|c: char| !c.is_alphanumeric() && !"/:@._-".contains(c))
        {
            true => format!("'{}'", value.replace('\'', r"'\''")),
            false => value,
        };
        let env: String = lines.map(|(name, value)| format!("{name}={}\n", quoted(value))).concat();
        files::write(&self.files.dir.join("env"), &env, 0o600)?;
        println!(
            "The API is at {url}, and logs are in {}. Ctrl-C removes every lab.",
            self.files.dir.join("log").display()
        );
        Ok(())
    }

    /// Through the API, so that the database agrees with the host on the next run.
    fn destroy_environments(&self) -> anyhow::Result<()> {
        let live = || anyhow::Ok(self.api.try_send("GET", "/environments?limit=1000", "")?.body);
        let environments: Vec<serde_json::Value> = serde_json::from_value(live()?)?;
        for client in [self.api.no_wait(), self.api.clone()] {
            for environment in &environments {
                client.try_send("DELETE", &api::path(environment, ""), "")?;
            }
        }
        Ok(())
    }

    /// Whatever the API could not remove.
    fn remove_leftovers(&self) -> anyhow::Result<()> {
        let ours = format!("--filter=label=rootnode.installation={}", self.files.installation);
        for container in self.docker(&["ps", "-aq", &ours])?.lines() {
            self.docker(&["rm", "--force", "--volumes", container])?;
        }
        for network in self.docker(&["network", "ls", "-q", &ours])?.lines() {
            self.docker(&["network", "rm", network])?;
        }
        // Another installation's labs must not be left without a firewall.
        if !run(&mut command("ip", ["-brief", "link"]))?.contains("rnl-") {
            run(&mut command("nft", ["add table inet rootnode; delete table inet rootnode"]))?;
        }
        Ok(())
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.files.dir.join("env"));
        let _ = self.destroy_environments();
        self.supervisor.stop(|name| name != "dockerd");
        if let Err(error) = self.remove_leftovers() {
            eprintln!("could not remove the labs: {error:#}");
        }
        self.supervisor.stop(|_| true);
        rootnode_tests::world::remove_cgroup(&format!("rootnode-{}", self.files.installation));
    }
}
