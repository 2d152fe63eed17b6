//! The way to the server: its address, TLS, and answers that are not the API's.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    thread::JoinHandle,
};

use rootnode_certs::{Authority, Role};
use rootnode_tests::{
    command::command,
    wait::until_ok,
    world::{Machine, Scratch, tomorrow},
};

use super::desk::Desk;

/// Gives each connection the next answer, of which an empty one hangs up. Returns the requests' heads.
fn serve(machine: &Machine, answers: &'static [&'static str]) -> JoinHandle<Vec<String>> {
    let listener = machine.network.enter(|| TcpListener::bind("127.0.0.1:7080")).unwrap();
    let answer = move |answer: &&str| {
        let mut connection = BufReader::new(listener.accept().unwrap().0);
        let lines = connection.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        connection.read_exact(&mut vec![0; length.map_or(0, |n| n.parse().unwrap())]).unwrap();
        connection.get_mut().write_all(answer.as_bytes()).unwrap();
        head.join("\n")
    };
    std::thread::spawn(move || answers.iter().map(answer).collect())
}

#[test]
fn a_missing_or_foreign_server_is_named_and_a_broken_create_is_repeated_under_its_key() {
    let scratch = Scratch::new();
    let machine = Machine::boot(&scratch.path().join("laptop"));
    let desk = Desk::at(&machine);
    desk.refuses(2, "ROOTNODE_KEY= rootnode hosts", "ROOTNODE_KEY is not set");
    desk.refuses(2, "ROOTNODE_URL=localhost:7080 rootnode hosts", "http://HOST");
    desk.refuses(6, "rootnode env create 007", "No answer from http://127.0.0.1:7080");
    desk.sh("unset ROOTNODE_URL; source <(rootnode completions bash); complete -p rootnode");

    let server = serve(
        &machine,
        &[
            "HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n",
            "HTTP/1.0 200 OK\r\n\r\n<html>",
            "HTTP/1.0 409 Conflict\r\n\r\n{\"code\": \"X\", \"detail\": \"a\\u001b[2Jb\"}",
            "",
            "HTTP/1.0 201 Created\r\n\r\n{\"student_id\": \"007\"}",
        ],
    );
    desk.refuses(6, "rootnode hosts", "302 Found");
    desk.refuses(6, "rootnode hosts", "other than the API's JSON");
    desk.refuses(4, "rootnode hosts", "error: a[2Jb (X)");
    assert_eq!(desk.json("env create 007")["student_id"], "007");
    let heads = server.join().unwrap();
    assert!(heads[3].contains("idempotency-key: ") && heads[3] == heads[4], "{heads:?}");
}

#[test]
fn https_trusts_only_a_known_authority() {
    let scratch = Scratch::new();
    let machine = Machine::boot(&scratch.path().join("laptop"));
    let desk = Desk::at(&machine);
    let (pki, role) = (desk.dir.join("pki"), Role::Host("api".parse().unwrap()));
    let ca = Authority::create(&pki, tomorrow()).unwrap();
    ca.issue(&role, &[[127, 0, 0, 1].into()], tomorrow()).unwrap().save(&pki, "api").unwrap();
    desk.write("hosts", "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n[]");
    let server =
        "exec openssl s_server -accept 127.0.0.1:7443 -cert pki/api.crt -key pki/api.key -HTTP";
    machine.start("tls", command("env", ["-C"]).arg(&desk.dir).args(["sh", "-c", server]));
    until_ok("the server", || {
        machine.network.enter(|| std::net::TcpStream::connect("127.0.0.1:7443"))
    });

    let hosts = "ROOTNODE_URL=https://127.0.0.1:7443 rootnode hosts --json";
    assert_eq!(desk.sh(&format!("SSL_CERT_FILE=pki/ca.crt {hosts}")), "[]\n");
    desk.refuses(6, hosts, "UnknownIssuer");
}
