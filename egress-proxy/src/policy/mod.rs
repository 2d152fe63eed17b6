//! What a lab may reach. Everything here is pure: nothing is looked up and nothing is dialled.
//!
//! A request passes two decisions. [`Policy::target`] comes before any lookup, so a refused name
//! never leaves the host. [`Policy::address`] then vets each address that the name has.

mod address;
mod allowlist;
mod reason;
mod rules;
mod target;

use std::net::SocketAddrV4;

use rootnode_proto::allow::Name;

pub use self::{
    address::Surroundings,
    allowlist::Allowlist,
    reason::{Reason, Refusal},
    rules::Rules,
    target::{HTTP_PORT, Host, TLS_PORT, Target},
};
use self::{allowlist::Action, target::WEB_PORTS};

/// One lab's rules: the file first, so that a template cannot undo what the file denies.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub file: &'a Allowlist,
    pub template: &'a Rules,
}

/// Why an address may be dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// The operator has listed it, with its port.
    Listed,
    Public,
}

impl<'a> Policy<'a> {
    fn steps(self) -> impl Iterator<Item = (Action, &'a Rules)> {
        self.file.steps().chain([(Action::Allow, self.template)])
    }

    pub fn target(self, target: &Target) -> Result<(), Reason> {
        match &target.host {
            Host::Name(name) => self.name(name, target.port),
            Host::Address(address) => {
                match self.listing(SocketAddrV4::new(*address, target.port)) {
                    Some(Action::Allow) => Ok(()),
                    Some(Action::Deny) => Err(Reason::Denied),
                    None => Err(Reason::IpLiteral),
                }
            }
        }
    }

    /// Whether the name is allowed on any port.
    pub fn resolves(self, name: &Name) -> bool {
        let listed = self.steps().flat_map(|(_, rules)| rules.ports(name)).flatten();
        WEB_PORTS.into_iter().chain(listed).any(|port| self.name(name, port).is_ok())
    }

    pub fn address(self, address: SocketAddrV4, around: &Surroundings) -> Result<Grant, Reason> {
        match (around.objection(*address.ip()), self.listing(address)) {
            // No entry opens a way from one lab to another.
            (Some(Reason::LabAddress), _) => Err(Reason::LabAddress),
            (_, Some(Action::Allow)) => Ok(Grant::Listed),
            (_, Some(Action::Deny)) => Err(Reason::Denied),
            (Some(reason), None) => Err(reason),
            (None, None) => Ok(Grant::Public),
        }
    }

    fn name(self, name: &Name, port: u16) -> Result<(), Reason> {
        let mut reason = Reason::NotAllowed;
        for (action, rules) in self.steps() {
            for listed in rules.ports(name) {
                match action {
                    Action::Deny if listed.is_none_or(|p| p == port) => return Err(Reason::Denied),
                    Action::Deny => {}
                    Action::Allow if listed.map_or(WEB_PORTS.contains(&port), |p| p == port) => {
                        return Ok(());
                    }
                    Action::Allow => reason = Reason::PortNotAllowed,
                }
            }
        }
        Err(reason)
    }

    fn listing(self, address: SocketAddrV4) -> Option<Action> {
        self.steps().find(|(_, rules)| rules.lists(address)).map(|(action, _)| action)
    }
}

/// Holds a tunnel's TLS server name to the host that was allowed. Otherwise one allowed name on a
/// shared front end would open every other site behind it.
pub fn server_name(target: &Target, sent: Option<&Name>) -> Result<(), Refusal> {
    match (&target.host, sent) {
        (Host::Name(allowed), Some(sent)) if allowed == sent => Ok(()),
        // TLS has no way to name an address.
        (Host::Address(_), None) => Ok(()),
        (Host::Name(_), None) => Err(target.refused(Reason::TlsNameMissing)),
        (_, Some(sent)) => Err(Refusal::new(sent.as_str(), Reason::TlsNameMismatch)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn with_policy<T>(file: &str, template: &[&str], ask: impl FnOnce(Policy) -> T) -> T {
        let template = template.iter().map(|entry| entry.parse().unwrap()).collect();
        ask(Policy { file: &file.parse().unwrap(), template: &template })
    }

    fn decide(file: &str, template: &[&str], authority: &str) -> Result<(), Reason> {
        let target = Target::parse(authority, Some(TLS_PORT)).unwrap();
        with_policy(file, template, |policy| policy.target(&target))
    }

    #[test]
    fn an_entry_with_a_port_allows_that_port_alone() {
        let file = "web.example\nmirror.example:5000";
        assert_eq!(decide(file, &[], "web.example:80"), Ok(()));
        assert_eq!(decide(file, &[], "web.example:5000"), Err(Reason::PortNotAllowed));
        assert_eq!(decide(file, &[], "mirror.example:5000"), Ok(()));
        assert_eq!(decide(file, &[], "mirror.example:443"), Err(Reason::PortNotAllowed));
        assert!(with_policy(file, &[], |p| p.resolves(&"mirror.example".parse().unwrap())));
    }

    #[test]
    fn what_the_file_denies_no_later_line_or_template_allows() {
        let file = "acl bad dstdomain bad.example\nacl good dstdomain .example\n\
                    http_access deny bad\nhttp_access allow good\nhttp_access deny all\n\
                    bad.example\nlate.test";
        assert_eq!(decide(file, &["bad.example"], "bad.example"), Err(Reason::Denied));
        assert_eq!(decide(file, &["bad.example:22"], "bad.example:22"), Err(Reason::Denied));
        assert!(!with_policy(file, &[], |p| p.resolves(&"bad.example".parse().unwrap())));
        for allowed in ["good.example", "late.test", "own.test"] {
            assert_eq!(decide(file, &["own.test"], allowed), Ok(()));
        }
    }

    #[test]
    fn an_acl_that_no_http_access_line_allows_stays_closed() {
        let file = "acl a dstdomain a.test\nacl b dstdomain b.test\nhttp_access allow A";
        assert_eq!(decide(file, &[], "a.test"), Ok(()));
        assert_eq!(decide(file, &[], "b.test"), Err(Reason::NotAllowed));
    }

    #[test]
    fn a_listed_address_opens_that_port_alone_and_never_the_lab_pool() {
        let around = Surroundings {
            pool: "10.200.0.0/16".parse().unwrap(),
            own: ["203.0.113.1".parse().unwrap()].into(),
        };
        let listed = ["192.168.5.10:5000", "203.0.113.1:5000", "10.200.0.2:80"];
        for (address, expected) in [
            ("192.168.5.10:5000", Ok(Grant::Listed)),
            ("192.168.5.10:443", Err(Reason::PrivateAddress)),
            ("203.0.113.1:5000", Ok(Grant::Listed)),
            ("203.0.113.1:443", Err(Reason::HostAddress)),
            ("10.200.0.2:80", Err(Reason::LabAddress)),
            ("203.0.113.2:443", Ok(Grant::Public)),
        ] {
            let vet = |policy: Policy| policy.address(address.parse().unwrap(), &around);
            assert_eq!(with_policy("", &listed, vet), expected, "{address}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_is_allowed_exactly_when_an_entry_is_it_or_a_dotted_suffix_of_it(
            entries in prop::collection::vec(r"\.?[abA]{1,2}(\.[ab]){0,2}", 0..6),
            name in r"[abB]{1,2}(\.[ab]{1,2}){0,3}",
        ) {
            let dotted = format!(".{}", name.to_lowercase());
            let expected = entries.iter().map(|entry| entry.to_lowercase()).any(|entry| {
                if entry.starts_with('.') { dotted.ends_with(&entry) } else { dotted[1..] == entry }
            });
            let template: Vec<_> = entries.iter().map(String::as_str).collect();
            prop_assert_eq!(decide(&entries.join("\n"), &[], &name).is_ok(), expected);
            prop_assert_eq!(decide("", &template, &name).is_ok(), expected);
            let resolves = with_policy("", &template, |p| p.resolves(&name.parse().unwrap()));
            prop_assert_eq!(resolves, expected);
        }
    }
}
