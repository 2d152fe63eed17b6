//! A set of allowlist entries, indexed so that a match costs one probe per label of the name.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddrV4,
};

use rootnode_proto::allow::{Name, Rule};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rules {
    names: HashMap<Box<str>, Vec<Reach>>,
    addresses: HashSet<SocketAddrV4>,
}

#[derive(Debug, PartialEq, Eq)]
struct Reach {
    subdomains: bool,
    port: Option<u16>,
}

impl Rules {
    pub fn insert(&mut self, rule: Rule) {
        match rule {
            Rule::Address(address) => {
                self.addresses.insert(address);
            }
            Rule::Name { name, subdomains, port } => {
                let reaches = self.names.entry(name.as_str().into()).or_default();
                reaches.push(Reach { subdomains, port });
            }
        }
    }

    /// The port of each entry that covers `name`, or `None` for an entry that names no port.
    pub fn ports(&self, name: &Name) -> impl Iterator<Item = Option<u16>> {
        name.domains().enumerate().flat_map(|(height, domain)| {
            let reaches = self.names.get(domain).into_iter().flatten();
            reaches.filter(move |reach| height == 0 || reach.subdomains).map(|reach| reach.port)
        })
    }

    pub fn lists(&self, address: SocketAddrV4) -> bool {
        self.addresses.contains(&address)
    }
}

impl FromIterator<Rule> for Rules {
    fn from_iter<I: IntoIterator<Item = Rule>>(entries: I) -> Self {
        let mut rules = Self::default();
        entries.into_iter().for_each(|rule| rules.insert(rule));
        rules
    }
}
