//! The same generated allowlists and names, put to this proxy and to real Squid.
//!
//! `ROOTNODE_SOAK=1` runs them all; otherwise the first few.

use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};
use rootnode_tests::proxy_world::{ANN, NameServer, Origin, Proxy, Squid, seal};

const SAMPLE_LISTS: u16 = 6;
const SOAK_LISTS: u16 = 200;
const FIRST_SQUID_PORT: u16 = 3128;
/// Few labels, chosen to be each other's prefixes and suffixes, so that near misses are common.
const NAME: &str = r"((a|b|ab|A|a-b|a_b|1)\.){1,3}(test|example)";

#[derive(Debug)]
struct Acl {
    entries: Vec<String>,
    /// `None` leaves the acl out of the `http_access` lines.
    action: Option<&'static str>,
}

fn acl() -> impl Strategy<Value = Acl> {
    let entry = (any::<bool>(), NAME)
        .prop_map(|(dot, name)| [".", ""][usize::from(dot)].to_owned() + &name);
    let action = prop::sample::select(&[Some("allow"), Some("allow"), Some("deny"), None]);
    (prop::collection::vec(entry, 1..8), action).prop_map(|(drawn, action)| {
        // Squid will not start on entries of one acl that overlap. Across acls they do.
        let dotted = |entry: &str| format!(".{}", entry.trim_start_matches('.').to_lowercase());
        let mut entries: Vec<String> = Vec::new();
        for entry in drawn {
            let new = dotted(&entry);
            if !entries.iter().map(|e| dotted(e)).any(|e| e.ends_with(&new) || new.ends_with(&e)) {
                entries.push(entry);
            }
        }
        Acl { entries, action }
    })
}

fn file(acls: &[Acl]) -> String {
    let definitions = acls
        .iter()
        .enumerate()
        .map(|(n, acl)| format!("acl list{n} dstdomain {} # a.test\n", acl.entries.join(" ")));
    let access = acls
        .iter()
        .enumerate()
        .filter_map(|(n, acl)| acl.action.map(|action| format!("http_access {action} list{n}\n")));
    definitions.chain(access).chain(["http_access deny all\n".into()]).collect()
}

/// Each entry's name with its near misses, and whether the result is a well-formed name.
fn around(entry: &str) -> [(String, bool); 12] {
    let name = entry.trim_start_matches('.');
    [
        (name.into(), true),
        (name.to_uppercase(), true),
        (format!("{name}."), true),
        (format!("x.{name}"), true),
        (format!("y.x.{name}"), true),
        (format!("x{name}"), true),
        (format!("x-{name}"), true),
        (format!("{name}.x"), true),
        (name.split_once('.').unwrap().1.into(), true),
        (format!(".{name}"), false),
        (format!("{name}.."), false),
        (format!("x!.{name}"), false),
    ]
}

#[tokio::test]
async fn names_are_decided_as_squid_decides_them_except_that_malformed_ones_are_refused() {
    seal();
    let _outside = (NameServer::start().await, Origin::start().await);
    let soak = std::env::var("ROOTNODE_SOAK").is_ok_and(|value| value == "1");
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let mut runner = TestRunner::new_with_rng(ProptestConfig::default(), rng);
    let cases = (prop::collection::vec(acl(), 2..5), prop::collection::vec(NAME, 30));
    let (mut allowed, mut refused) = (0, 0);

    for port in (FIRST_SQUID_PORT..).take(if soak { SOAK_LISTS } else { SAMPLE_LISTS }.into()) {
        let (acls, others) = cases.new_tree(&mut runner).unwrap().current();
        let file = file(&acls);
        let (proxy, _squid) = tokio::join!(Proxy::start(&file, &[]), Squid::start(port, 1, &file));
        proxy.set_labs([ANN.listed(&[])]).await.unwrap();

        let near = acls.iter().flat_map(|acl| &acl.entries).flat_map(|entry| around(entry));
        for (name, well_formed) in near.chain(others.into_iter().map(|name| (name, true))) {
            let ours = ANN.get(&name).await;
            if !well_formed {
                assert_eq!(ours.outcome(), (403, "BAD_HOST"), "{name}");
                continue;
            }
            let theirs = ANN.try_dial(port).await.unwrap().get(&name).await;
            assert_eq!(ours.status, theirs.status, "{name} under\n{file}");
            *if ours.status == 200 { &mut allowed } else { &mut refused } += 1;
        }
    }
    println!("{allowed} allowed and {refused} refused by both");
    assert!(allowed > 50 && refused > 50, "the cases are too one-sided to show much");
}
