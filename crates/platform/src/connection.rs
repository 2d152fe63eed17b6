//! How a session with PostgreSQL is opened: whom it trusts, and the settings that it runs under.

use std::net::IpAddr;

use anyhow::Context;
use secrecy::{ExposeSecret, SecretString};
use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

/// Sent as statements, since PgBouncer refuses startup parameters that it does not track. The
/// second frees the locks of a server that vanished inside a transaction. Compiling a statement
/// takes longer than any of ours runs.
const SETTINGS: &str =
    "SET statement_timeout = '10s'; SET idle_in_transaction_session_timeout = '10s'; SET jit = off";

/// A database on another machine must prove its name, unless the URL has an `sslmode`.
pub fn options(url: &SecretString) -> anyhow::Result<PgConnectOptions> {
    // The parser's own error can quote the URL, and with it a password.
    let parse = |url: Url| Some((PgConnectOptions::from_url(&url).ok()?, url));
    let parsed = url.expose_secret().parse().ok().and_then(parse);
    let (options, url) = parsed.context("DATABASE_URL is not a postgres:// URL")?;
    let options = options.application_name("platform-server").extra_float_digits(None);
    let mode_stated = url.query_pairs().any(|(key, _)| key == "sslmode" || key == "ssl-mode");
    Ok(if mode_stated || is_local(&options, &url) {
        options
    } else {
        options.ssl_mode(PgSslMode::VerifyFull)
    })
}

fn is_local(options: &PgConnectOptions, url: &Url) -> bool {
    let address = url.query_pairs().filter(|(key, _)| key == "hostaddr").last();
    let host = address.map_or(options.get_host().into(), |(_, address)| address);
    let loopback = host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    options.get_socket().is_some() || host.starts_with('/') || host == "localhost" || loopback
}

pub async fn configure(connection: &mut PgConnection) -> sqlx::Result<()> {
    sqlx::raw_sql(SETTINGS).execute(connection).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_or_the_url_itself_excuses_a_database_from_proving_its_name() {
        for (rest, verified) in [
            ("db.example.org/rootnode", true),
            ("192.0.2.1:6432/rootnode?sslrootcert=/etc/ca.crt", true),
            ("localhost/rootnode?host=db.example.org", true),
            ("localhost/rootnode?hostaddr=192.0.2.1", true),
            ("localhost.example.org/rootnode", true),
            ("db.example.org/rootnode?sslmode=require", false),
            ("db.example.org/rootnode?host=/run/postgresql", false),
            ("localhost/rootnode", false),
            ("127.0.0.1/rootnode", false),
            ("[::1]/rootnode", false),
        ] {
            let mode = options(&format!("postgres://u@{rest}").into()).unwrap().get_ssl_mode();
            assert_eq!(matches!(mode, PgSslMode::VerifyFull), verified, "{rest}");
        }
    }
}
