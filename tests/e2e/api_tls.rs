//! HTTPS on the API, and the manual's key commands through it.

use rootnode_tests::{wait::until_ok, world::World};

use crate::manual;

#[test]
fn the_cli_trusts_a_private_ca_and_a_new_certificate_needs_no_restart() {
    let world = World::new(&[]);
    let machine = &world.platform.machine;
    let shell = |script: &str| {
        let dir = machine.dir.display();
        let start = "export PATH=/run/bin:$PATH ROOTNODE_URL=https://127.0.0.1:7082";
        manual::as_operator(&world, &format!("cd {dir}; {start}\n{script}"))
    };
    shell(
        "new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 \
                   -keyout $1.key -out $1.crt \"${@:2}\"; }
         for name in old new; do
           new $name-ca
           new $name -CA $name-ca.crt -CAkey $name-ca.key -addext subjectAltName=IP:127.0.0.1 \
             -addext basicConstraints=CA:false
         done; cp old.crt live.crt; cp old.key live.key",
    )
    .unwrap();
    let mut server = world.platform.program("serve");
    server.arg("--listen=127.0.0.1:7082");
    server.arg("--tls-cert").arg(machine.dir.join("live.crt"));
    machine.start("server-7082", server.arg("--tls-key").arg(machine.dir.join("live.key")));

    until_ok("HTTPS", || shell("SSL_CERT_FILE=old-ca.crt rootnode hosts"));
    let refusal = shell("rootnode hosts").unwrap_err().to_string();
    assert!(refusal.contains("UnknownIssuer"), "{refusal}");
    shell("ROOTNODE_URL=http://127.0.0.1:7082 rootnode hosts").unwrap_err();
    shell("cp new.crt live.crt; cp new.key live.key").unwrap();
    until_ok("the new certificate", || shell("SSL_CERT_FILE=new-ca.crt rootnode hosts"));

    let trusting = |script: &str| shell(&format!("export SSL_CERT_FILE=new-ca.crt\n{script}"));
    assert!(trusting(&manual::blocks("api.md", "Keys", "sh")[0]).unwrap().contains("manage"));
    let refusals = trusting(
        "ROOTNODE_KEY=$(cat lms.key) rootnode hosts 2>&1 || echo exit $?
         export ROOTNODE_KEY=$(rootnode keys create board --role read)
         rootnode hosts; rootnode env create ada 2>&1 || echo exit $?",
    );
    let refusals = refusals.unwrap();
    assert!(
        refusals.matches("exit 5").count() == 2 && refusals.contains("needs manage"),
        "{refusals}"
    );
}
