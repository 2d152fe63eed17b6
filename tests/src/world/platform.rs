//! The platform's machine: PostgreSQL and `platform-server`.

use std::{fs, path::PathBuf, process::Command};

use nix::sys::signal::Signal;

use super::{
    Machine,
    addresses::{GATEWAY_URL, SENTINEL},
};
use crate::{api::Api, command::command, postgres, wait::until_ok};

pub const KEY: &str = "a-key-for-the-sealed-world";
const PASSWORD: &str = "a-database-password";
pub(super) const POSTGRES_PORT: u16 = 5432;
pub const DATABASE: &str = "rootnode";

pub struct Platform {
    pub machine: Machine,
}

impl Platform {
    pub(super) fn new(machine: Machine) -> Self {
        let platform = Self { machine };
        fs::create_dir(platform.config("")).expect("making the config directory");
        postgres::init(&platform.cluster(), PASSWORD).expect("initdb");
        platform.start_postgres();
        platform.sql_in("postgres", &format!("CREATE DATABASE {DATABASE}"));
        platform
    }

    fn cluster(&self) -> PathBuf {
        self.machine.dir.join("postgres")
    }

    pub fn config(&self, file: &str) -> PathBuf {
        self.machine.dir.join("config").join(file)
    }

    pub fn start_postgres(&self) {
        self.machine.start(
            "postgres",
            &postgres::server(&self.cluster(), POSTGRES_PORT).expect("postgres"),
        );
        until_ok("PostgreSQL", || {
            postgres::sql(&self.cluster(), POSTGRES_PORT, "postgres", "SELECT")
        });
    }

    /// Without a checkpoint, so that the next start recovers as after a crash.
    pub fn crash_postgres(&self) {
        self.machine.stop("postgres", Signal::SIGQUIT);
    }

    #[track_caller]
    pub fn sql_in(&self, database: &str, statement: &str) -> String {
        postgres::sql(&self.cluster(), POSTGRES_PORT, database, statement)
            .expect("the statement runs")
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        self.sql_in(DATABASE, statement)
    }

    /// Runs a statement as the role that `url` names.
    pub fn sql_as(&self, url: &str, statement: &str) -> anyhow::Result<String> {
        self.machine.run(&command(postgres::program("psql")?, ["-XAt", url, "-c", statement]))
    }

    /// The schema and every row.
    pub fn dump(&self) -> String {
        let mut dump =
            postgres::client("pg_dump", &self.cluster(), POSTGRES_PORT).expect("pg_dump");
        let dump = crate::command::run(dump.arg(DATABASE)).expect("pg_dump");
        // pg_dump brackets its output with a random key.
        dump.lines()
            .filter(|line| !line.contains("restrict "))
            .flat_map(|line| [line, "\n"])
            .collect()
    }

    pub fn database_url(&self) -> String {
        postgres::url(PASSWORD, POSTGRES_PORT, DATABASE)
    }

    /// `platform-server <subcommand>` with this world's settings.
    pub fn program(&self, subcommand: &str) -> Command {
        let mut server = command("/run/bin/platform-server", [subcommand]);
        server
            .env("DATABASE_URL", self.database_url())
            .env("ROOTNODE_KEY", KEY)
            .env("ROOTNODE_GATEWAY_URL", GATEWAY_URL)
            .env("ROOTNODE_CONFIG_DIR", self.config(""))
            .env("SENTINEL", SENTINEL);
        server
    }

    /// Starts or restarts the first server.
    pub fn start_server(&self) -> Api {
        self.start_server_on(7080)
    }

    pub fn start_server_on(&self, port: u16) -> Api {
        self.start_server_with(port, &[])
    }

    /// With these variables added to its environment.
    pub fn start_server_with(&self, port: u16, settings: &[(&str, &str)]) -> Api {
        let (address, mut server) = (format!("127.0.0.1:{port}"), self.program("serve"));
        server.args(["--listen", &address]).envs(settings.iter().copied());
        self.machine.start(&format!("server-{port}"), &server);
        let api = Api::new(&format!("http://{address}"), KEY, Some(self.machine.network.clone()));
        until_ok("the server", || api.try_send("GET", "/hosts", ""));
        api
    }

    pub fn kill_server(&self) {
        self.machine.stop("server-7080", Signal::SIGKILL);
    }
}
