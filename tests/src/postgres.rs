//! A private PostgreSQL cluster, from the system's packages.

use std::{
    fs,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;
use nix::unistd::User;

use crate::command::{as_user, command, run};

/// PostgreSQL refuses to run as root.
const USER: &str = "postgres";

/// Debian keeps the server's programs off the PATH.
pub fn program(name: &str) -> anyhow::Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").context("PostgreSQL is not installed")?;
    let programs = versions.flatten().map(|version| version.path().join("bin"));
    let newest = programs.filter(|dir| dir.join("initdb").exists()).max();
    Ok(newest.context("PostgreSQL's server is not installed")?.join(name))
}

/// Makes a cluster in `dir/data` unless one is there. Its superuser is `rootnode`.
pub fn init(dir: &Path, password: &str) -> anyhow::Result<()> {
    if dir.join("data/PG_VERSION").exists() {
        return Ok(());
    }
    fs::create_dir_all(dir)?;
    let owner = User::from_name(USER)?.context("there is no user postgres")?.uid;
    chown(dir, Some(owner.as_raw()), None)?;
    let password_file = tempfile::NamedTempFile::new_in(dir)?;
    fs::write(&password_file, password)?;
    chown(&password_file, Some(owner.as_raw()), None)?;
    let mut initdb =
        command(program("initdb")?, ["--no-sync", "--no-locale", "-EUTF8", "-Urootnode"]);
    initdb.args(["--auth-local=trust", "--auth-host=scram-sha-256", "--pwfile"]);
    run(&mut as_user(USER, initdb.arg(password_file.path()).arg(dir.join("data")))).map(drop)
}

/// The server, on loopback and with its socket in `dir`.
pub fn server(dir: &Path, port: u16) -> anyhow::Result<Command> {
    let mut server = command(program("postgres")?, ["-h", "127.0.0.1", "-p", &port.to_string()]);
    Ok(as_user(USER, server.arg("-k").arg(dir).arg("-D").arg(dir.join("data"))))
}

pub fn url(password: &str, port: u16, database: &str) -> String {
    format!("postgres://rootnode:{password}@127.0.0.1:{port}/{database}")
}

/// Makes the gateway's role anew in a migrated database, as docs/gateway.md does.
pub fn gateway_role(password: &str) -> String {
    format!(
        "DO $$ BEGIN CREATE ROLE rootnode_gateway; EXCEPTION WHEN duplicate_object THEN END $$;
         ALTER ROLE rootnode_gateway LOGIN PASSWORD '{password}';
         GRANT EXECUTE ON FUNCTION gateway_routes, gateway_issue_ticket, gateway_redeem_ticket,
           gateway_record_activity, gateway_renew TO rootnode_gateway"
    )
}

pub fn gateway_url(password: &str, port: u16, database: &str) -> String {
    url(password, port, database).replacen("//rootnode:", "//rootnode_gateway:", 1)
}

/// A client program such as `psql`, connected through the socket.
pub fn client(name: &str, dir: &Path, port: u16) -> anyhow::Result<Command> {
    let mut client = command(program(name)?, ["-Urootnode", "-p", &port.to_string(), "-h"]);
    client.arg(dir);
    Ok(client)
}

pub fn sql(dir: &Path, port: u16, database: &str, statement: &str) -> anyhow::Result<String> {
    let options = ["-XAtq", "-vON_ERROR_STOP=1", "-d", database, "-c", statement];
    run(client("psql", dir, port)?.args(options))
}
