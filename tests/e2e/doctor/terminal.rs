//! An operator's root shell on one machine: it runs the doctor, and pastes its fixes.

use std::{fs, process::Command};

use nix::sys::signal::{Signal, kill};
use rootnode_doctor::quote;
use rootnode_tests::{
    api::text,
    command::command,
    wait::until,
    world::{KEY, Machine, SENTINEL, World},
};
use serde_json::Value;

pub const AS_NOBODY: &str = "setpriv --reuid nobody --regid nogroup --clear-groups";
/// The world has no service manager. This one notes what it is asked, for [`Terminal::paste`] to do.
const SYSTEMCTL: &str =
    r#"systemctl() { for unit in "${@:2}"; do echo "$1 $unit" >>asked; done; }"#;

#[derive(Debug)]
pub struct Report {
    pub checks: Vec<Value>,
    pub succeeded: bool,
}

impl Report {
    /// Null when there is no such check.
    pub fn check(&self, id: &str) -> &Value {
        self.checks.iter().find(|check| check["id"] == id).unwrap_or(&Value::Null)
    }

    pub fn ids(&self) -> Vec<&str> {
        self.checks.iter().map(|check| text(&check["id"])).collect()
    }

    /// Returns the check's detail.
    #[track_caller]
    pub fn expect(&self, id: &str, status: &str) -> &str {
        assert_eq!(self.check(id)["status"], status, "{id} in {:#}", Value::from(&*self.checks));
        text(&self.check(id)["detail"])
    }
}

pub struct Terminal<'a> {
    world: &'a World,
    machine: &'a Machine,
    /// The command line. A test may add flags, or put `setpriv` in front.
    pub doctor: String,
}

impl<'a> Terminal<'a> {
    pub fn on_host(world: &'a World) -> Self {
        Self::open(world, &world.host().machine, &world.host().program("doctor"))
    }

    pub fn on_platform(world: &'a World) -> Self {
        Self::open(world, &world.platform.machine, &world.platform.program("doctor"))
    }

    fn open(world: &'a World, machine: &'a Machine, program: &Command) -> Self {
        let exports = program.get_envs().map(|(name, value)| {
            format!("export {}={}\n", name.display(), quote(value.unwrap_or_default()))
        });
        let exports =
            exports.collect::<String>() + "export PATH=/run/bin:$PATH ROOTNODE_PLANNED_LABS=1";
        fs::write(machine.dir.join("exports"), exports).unwrap();
        Self { world, machine, doctor: format!("{} doctor", program.get_program().display()) }
    }

    /// What the script exports stays for the next one.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let dir = quote(&self.machine.dir);
        self.machine.sh(&format!("cd {dir}; . ./exports\n{script}\nexport -p >{dir}/exports"))
    }

    /// Runs the doctor, and checks what holds for every report.
    #[track_caller]
    pub fn report(&self) -> Report {
        let code = self.sh(&format!("{} --json >out 2>err && echo 0 || echo $?", self.doctor));
        let [out, err] =
            ["out", "err"].map(|f| fs::read_to_string(self.machine.dir.join(f)).unwrap());
        for secret in [SENTINEL, KEY, "a-database-password", "PRIVATE KEY"] {
            assert!(!out.contains(secret) && !err.contains(secret), "{secret} is in {out}{err}");
        }
        let checks: Vec<Value> = serde_json::from_str(&out).expect(&err);
        for check in &checks {
            assert_eq!(check.as_object().unwrap().len(), 4, "{check}");
            assert_eq!(check["fix"].is_null(), check["status"] == "pass", "{check}");
        }
        let fixes: Vec<_> = checks.iter().filter_map(|check| check["fix"].as_str()).collect();
        rootnode_tests::command::run(&mut command("bash", ["-nc", &fixes.join("\n")])).unwrap();
        let failed = checks.iter().any(|check| check["status"] == "fail");
        assert_eq!(code, if failed { "1" } else { "0" }, "{out}{err}");
        Report { checks, succeeded: !failed }
    }

    /// Runs the lines, with `typed` as their input.
    #[track_caller]
    pub fn paste(&self, fix: &str, typed: &str) {
        let script = format!(": >asked; {SYSTEMCTL}\n{{\n{fix}\n}} <<<{}", quote(typed));
        self.sh(&script);
        let (host, platform) = (self.world.host(), &self.world.platform);
        for request in fs::read_to_string(self.machine.dir.join("asked")).unwrap().lines() {
            match request {
                "restart labhost-agent" | "start labhost-agent" => host.reconfigure_agent(&[]),
                "restart egress-proxy" => host.start_proxy(),
                "restart platform-server" => drop(platform.start_server()),
                "restart postgresql" => platform.start_postgres(),
                "reload docker" => {
                    kill(host.machine.service_pid("dockerd"), Signal::SIGHUP).unwrap()
                }
                "restart docker" => {
                    host.machine.stop("dockerd", Signal::SIGTERM);
                    let mut dockerd =
                        command("dockerd", ["-H", &host.docker_host(), "--config-file"]);
                    host.machine.start("dockerd", dockerd.arg(host.file("daemon.json")));
                }
                other => panic!("no such service request: {other}"),
            }
        }
    }

    #[track_caller]
    pub fn wait_for(&self, id: &str, status: &str) -> Report {
        until(
            &format!("{id} to {status}"),
            || self.report(),
            |now| now.check(id)["status"] == status,
        )
    }

    /// Sees the check in this status, pastes its fix, and sees it pass. Returns the first detail.
    #[track_caller]
    pub fn mend(&self, id: &str, status: &str) -> String {
        self.mend_typing(id, status, "")
    }

    #[track_caller]
    pub fn mend_typing(&self, id: &str, status: &str, typed: &str) -> String {
        let report = self.report();
        let detail = report.expect(id, status).to_owned();
        self.paste(text(&report.check(id)["fix"]), typed);
        self.wait_for(id, "pass");
        detail
    }
}
