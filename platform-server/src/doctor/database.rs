//! PostgreSQL and its migrations. Its messages quote parts of the URL, so only their codes are told.

use std::io::ErrorKind;

use rootnode_doctor::Check;
use secrecy::SecretString;
use tracing::subscriber::{NoSubscriber, with_default};

use crate::{
    error::Error,
    hosts::Address,
    store::{Migrations, Store},
};

const ID: &str = "database";
/// Keeps the password out of the shell's history.
const ASK_FOR_URL: &str = "read -rsp 'postgres:// URL: ' DATABASE_URL && export DATABASE_URL";
const CREATE: &str = r#"# On the machine that runs PostgreSQL.
name=${DATABASE_URL##*/} owner=${DATABASE_URL#*://}
runuser -u postgres -- createdb --owner="${owner%%[:@]*}" -- "${name%%\?*}""#;

fn change_url(id: &str, detail: impl Into<String>, advice: &str) -> Check {
    Check::fail(id, detail, format!("# {advice} Set it for the service too.\n{ASK_FOR_URL}"))
}

/// The hosts in the database. There are none where it cannot be read.
#[derive(Default)]
pub struct Stored {
    pub hosts: Vec<Address>,
    pub removed: Vec<String>,
}

pub async fn checks(url: &SecretString) -> (Vec<Check>, Stored) {
    let only = |check| (vec![check], Stored::default());
    // sqlx logs each parameter that it does not know, with its value.
    let Ok(store) = with_default(NoSubscriber::new(), || Store::new(url)) else {
        return only(change_url(ID, "DATABASE_URL is not a postgres:// URL", "Correct the URL."));
    };
    let connection = match store.is_writable().await {
        Ok(true) => Check::pass(ID, "PostgreSQL answers, and is not read-only"),
        Ok(false) => change_url(ID, "it is read-only, as a standby is", "Name the primary."),
        Err(error) => return only(refused(&error)),
    };
    match store.migrations().await {
        Ok(found) => {
            let hosts = store.host_addresses().await.unwrap_or_default();
            let removed = store.removed_hosts().await.unwrap_or_default();
            (vec![connection, migrations(&found)], Stored { hosts, removed })
        }
        Err(error) => only(refused(&error)),
    }
}

fn refused(error: &Error) -> Check {
    let silent = |cause: String| {
        let fix = "# On the machine that runs PostgreSQL.\nsystemctl restart postgresql";
        Check::fail(ID, format!("PostgreSQL does not answer: {cause}"), fix)
    };
    let unproven = |cause: &str| {
        let advice =
            "Add sslrootcert=FILE for a private CA, or sslmode=require or disable for less.";
        change_url(ID, format!("PostgreSQL did not prove its name over TLS: {cause}"), advice)
    };
    match error {
        Error::Database(sqlx::Error::Tls(_)) => unproven("it offers no TLS, or the CA is bad"),
        // How rustls reports a handshake that it ended.
        Error::Database(sqlx::Error::Io(error)) if error.kind() == ErrorKind::InvalidData => {
            unproven("its certificate is expired, of an unknown CA, or for another name")
        }
        Error::Database(sqlx::Error::Io(error)) => silent(error.kind().to_string()),
        Error::Database(sqlx::Error::Database(error)) => match &*error.code().unwrap_or_default() {
            "3D000" => Check::fail(ID, "the database does not exist", CREATE),
            "28P01" | "28000" => {
                change_url(ID, "PostgreSQL refuses the login", "Correct the user or password.")
            }
            "42501" => change_url(ID, "this user lacks a privilege", "Name its owner."),
            code => silent(format!("SQLSTATE {code}")),
        },
        _ => change_url(ID, "no session could be set up", "Check the port and the sslmode."),
    }
}

fn migrations(Migrations { pending, unknown, different }: &Migrations) -> Check {
    const ID: &str = "migrations";
    let advice = "Run the release that wrote this database, or name a restored copy from before.";
    if !different.is_empty() {
        change_url(ID, format!("{different:?} were not applied as this release has them"), advice)
    } else if !unknown.is_empty() {
        change_url(ID, format!("{unknown:?} come from a newer release"), advice)
    } else if !pending.is_empty() {
        let detail = format!("{} are pending; the server applies them as it starts", pending.len());
        Check::warn(ID, detail, "systemctl restart platform-server")
    } else {
        Check::pass(ID, "all are applied")
    }
}
