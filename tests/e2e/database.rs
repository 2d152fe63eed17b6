//! The ways to PostgreSQL other than a local socket: a pooler, and another machine.

use std::fs;

use rootnode_tests::{
    command::{as_user, command},
    wait::until_ok,
    world::{PLATFORM, World},
};

/// Puts PgBouncer in front of PostgreSQL, on port 6432 of every address, with its defaults and these
/// further settings.
fn start_pooler(world: &World, settings: &str) {
    let (platform, dir) = (&world.platform, world.platform.machine.dir.display());
    let users = platform.sql("SELECT format('\"%s\" \"%s\"', usename, passwd) FROM pg_shadow");
    fs::write(format!("{dir}/users.txt"), users).unwrap();
    let config = format!(
        "[databases]\n* = host=127.0.0.1\n[pgbouncer]\nlisten_addr = *\nunix_socket_dir =\n\
         pool_mode = session\nauth_type = scram-sha-256\nauth_file = {dir}/users.txt\n{settings}"
    );
    fs::write(format!("{dir}/pgbouncer.ini"), config).unwrap();
    let pooler = command("pgbouncer", [format!("{dir}/pgbouncer.ini")]);
    platform.machine.start("pgbouncer", &as_user("postgres", &pooler));
    until_ok("PgBouncer", || platform.sql_as(&pooled(&platform.database_url()), "SELECT"));
}

fn pooled(url: &str) -> String {
    url.replace(":5432/", ":6432/")
}

#[test]
fn the_server_and_the_gateway_work_through_pgbouncer_in_session_mode() {
    let world = World::new(&[("kept", "keep: [/data], warm: 1")]);
    // It makes the role that the pooler has to know.
    world.gateway_program();
    start_pooler(&world, "");
    let url = pooled(&world.platform.database_url());
    let api = world.platform.start_server_with(7080, &[("DATABASE_URL", &url)]);
    api.wait_until_healthy();
    let visitor = world.start_gateway(&["--database-url", &pooled(&world.gateway_database_url())]);

    let lab = api.create("s", "kept");
    world.host().exec(&lab, "printf work >/data/progress.db");
    api.act(&lab, "reset").expect(200);
    assert_eq!(visitor.enter(&lab).get("/api/progress").expect(200), "work");
    api.destroy(&lab).expect(200);

    // The statement deadline reaches PostgreSQL too.
    world.platform.sql(
        "CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN NEW.actor = current_setting('statement_timeout'); RETURN NEW; END $$;
         CREATE TRIGGER tell BEFORE INSERT ON environment_events FOR EACH ROW EXECUTE FUNCTION tell()",
    );
    assert_eq!(api.events(&api.create("t", "lab"))[0]["actor"], "10s");
}

#[test]
fn a_database_on_another_machine_must_prove_its_name_unless_the_url_says_otherwise() {
    let world = World::new(&[]);
    let (platform, dir) = (&world.platform, world.platform.machine.dir.display());
    platform.machine.sh(&format!(
        "cd {dir}; echo {PLATFORM} db.example other.example >>/etc/hosts
         new() {{ openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 \
                    -keyout $1.key -out $1.crt \"${{@:2}}\"; }}
         new ca; new db -CA ca.crt -CAkey ca.key -addext subjectAltName=DNS:db.example -addext basicConstraints=CA:false
         chown postgres db.key"
    ));
    let connects = |host: &str, query: &str| {
        let url = pooled(&platform.database_url()).replace("127.0.0.1", host) + query;
        let mut doctor = platform.program("doctor");
        let said = platform.machine.run(doctor.env("DATABASE_URL", url).env("PGSSLMODE", "prefer"));
        let said = said.unwrap_or_else(|failed| failed.to_string());
        assert!(
            said.contains("pass  database") != said.contains("did not prove its name"),
            "{said}"
        );
        said.contains("pass  database")
    };

    start_pooler(&world, "");
    assert!(!connects("db.example", "") && connects("db.example", "?sslmode=disable"));

    let tls = format!("client_tls_key_file = {dir}/db.key\nclient_tls_cert_file = {dir}/db.crt");
    start_pooler(&world, &format!("client_tls_sslmode = require\n{tls}"));
    let named = format!("?sslrootcert={dir}/ca.crt");
    assert!(!connects("db.example", "") && connects("db.example", "?sslmode=require"));
    assert!(connects("db.example", &named) && !connects("other.example", &named));

    let mut server = platform.program("serve");
    server.env("DATABASE_URL", pooled(&platform.database_url()).replace("127.0.0.1", "db.example"));
    let refusal = platform.machine.run(server.arg("--listen=127.0.0.1:0")).unwrap_err().to_string();
    assert!(refusal.contains("UnknownIssuer"), "{refusal}");
    platform.machine.sh(&format!("cat {dir}/ca.crt >>/etc/ssl/certs/ca-certificates.crt"));
    assert!(connects("db.example", ""));
}
