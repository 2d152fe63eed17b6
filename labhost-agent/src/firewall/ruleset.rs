//! The whole firewall as a pure function of the labs. Each rule stands under its nft syntax.

use ipnet::Ipv4Net;
use nftables::{
    expr::{FibFlag, FibResult, MetaKey},
    schema::{Chain, FlushObject, NfCmd, NfListObject, NfObject, Nftables, Rule, Table},
    types::{NfChainPolicy, NfChainType, NfFamily, NfHook},
};
use rootnode_proto::{LabId, ports};

use super::syntax::*;
use crate::{roster::Members, subnet::Subnet};

pub const TABLE: &str = "rootnode";

/// Before defragmentation (-400), which would answer a forged source with an ICMP error.
const GUARD_PRIORITY: i32 = -450;
/// Before Docker's own destination NAT (-100), so that no published port shadows the proxy.
const REDIRECT_PRIORITY: i32 = -110;
const FILTER_PRIORITY: i32 = -10;

/// What to do about the table that is there.
pub enum Existing<'a> {
    /// Flush it and delete those of these chains that are no longer wanted. No packet is lost.
    Chains(&'a [String]),
    /// Delete it. That undoes any tampering, but drops packets for a moment.
    Untrusted,
}

/// One atomic batch that leaves exactly the table for `members`.
pub fn build(members: &Members, pool: Ipv4Net, existing: &Existing) -> Nftables<'static> {
    let mut table = Builder::default();
    table.guard();
    table.redirect();
    table.forward();
    table.input(members, pool);
    table.services();
    table.refuse();
    for (id, member) in &members.labs {
        table.lab(id, member.subnet);
    }

    let own = || Table { family: NfFamily::INet, name: TABLE.into(), handle: None };
    let mut batch = vec![NfCmd::Add(NfListObject::Table(own()))];
    match existing {
        Existing::Untrusted => {
            batch.push(NfCmd::Delete(NfListObject::Table(own())));
            batch.push(NfCmd::Add(NfListObject::Table(own())));
        }
        Existing::Chains(_) => batch.push(NfCmd::Flush(FlushObject::Table(own()))),
    }
    let wanted: std::collections::HashSet<_> =
        table.chains.iter().map(|chain| chain.name.to_string()).collect();
    batch.extend(table.chains.into_iter().map(|chain| NfCmd::Add(NfListObject::Chain(chain))));
    batch.extend(table.rules.into_iter().map(|rule| NfCmd::Add(NfListObject::Rule(rule))));
    if let Existing::Chains(names) = existing {
        let stale = names.iter().filter(|name| !wanted.contains(*name));
        batch.extend(stale.map(|name| NfCmd::Delete(NfListObject::Chain(chain(name)))));
    }
    Nftables { objects: batch.into_iter().map(NfObject::CmdObject).collect() }
}

/// The chains that the table has even without labs, each with how many rules it then holds.
pub fn fixed_chains(pool: Ipv4Net) -> std::collections::BTreeMap<String, usize> {
    let mut chains = std::collections::BTreeMap::new();
    for object in build(&Members::default(), pool, &Existing::Untrusted).objects.iter() {
        if let NfObject::CmdObject(NfCmd::Add(NfListObject::Rule(rule))) = object {
            *chains.entry(rule.chain.to_string()).or_default() += 1;
        }
    }
    chains
}

fn chain(name: &str) -> Chain<'static> {
    let name = name.to_owned().into();
    Chain { family: NfFamily::INet, table: TABLE.into(), name, ..Chain::default() }
}

fn lab_bridges() -> Expr {
    text(format_args!("{}*", LabId::BRIDGE_PREFIX))
}

fn from_lab() -> Stmt {
    is(meta(MetaKey::Iifname), lab_bridges())
}

fn served() -> [(&'static str, &'static [ports::Port]); 2] {
    [("tcp", &ports::TCP), ("udp", &ports::UDP)]
}

fn to_proxy(protocol: &'static str, ports: &[ports::Port]) -> Stmt {
    is(field(protocol, "dport"), set(ports.iter().map(|each| port(each.listening))))
}

#[derive(Default)]
struct Builder {
    chains: Vec<Chain<'static>>,
    rules: Vec<Rule<'static>>,
}

impl Builder {
    fn base_chain(&mut self, name: &str, kind: NfChainType, hook: NfHook, priority: i32) {
        self.chains.push(Chain {
            _type: Some(kind),
            hook: Some(hook),
            prio: Some(priority),
            policy: Some(NfChainPolicy::Accept),
            ..chain(name)
        });
    }

    /// Appends to the chain that was declared last.
    fn rule(&mut self, statements: impl Into<Vec<Stmt>>) {
        self.rules.push(Rule {
            family: NfFamily::INet,
            table: TABLE.into(),
            chain: self.chains.last().map(|chain| chain.name.clone()).unwrap_or_default(),
            expr: statements.into().into(),
            ..Rule::default()
        });
    }

    /// Forged sources end here, before routing. Later would be too late: the kernel's ICMP errors
    /// quote the packet, and would carry a lab's bytes to whichever address it claimed.
    fn guard(&mut self) {
        self.base_chain("guard", NfChainType::Filter, NfHook::Prerouting, GUARD_PRIORITY);
        // iifname "rnl-*" meta nfproto != ipv4 drop
        self.rule([from_lab(), is_not(meta(MetaKey::Nfproto), text("ipv4")), DROP]);
        // iifname "rnl-*" fib saddr . iif oif missing drop
        self.rule([from_lab(), missing(fib(FibFlag::Saddr, FibResult::Oif)), DROP]);
    }

    fn redirect(&mut self) {
        self.base_chain("to-proxy", NfChainType::NAT, NfHook::Prerouting, REDIRECT_PRIORITY);
        for (protocol, ports) in served() {
            for each in ports {
                // iifname "rnl-*" tcp dport 3128 fib daddr . iif type local redirect to :13128
                self.rule([
                    from_lab(),
                    is(field(protocol, "dport"), port(each.dialled)),
                    is(fib(FibFlag::Daddr, FibResult::Type), text("local")),
                    redirect(each.listening),
                ]);
            }
        }
    }

    fn forward(&mut self) {
        self.base_chain("forward", NfChainType::Filter, NfHook::Forward, FILTER_PRIORITY);
        // iifname "rnl-*" goto refuse
        self.rule([from_lab(), goto("refuse")]);
        // oifname "rnl-*" drop
        self.rule([is(meta(MetaKey::Oifname), lab_bridges()), DROP]);
    }

    fn input(&mut self, members: &Members, pool: Ipv4Net) {
        self.base_chain("input", NfChainType::Filter, NfHook::Input, FILTER_PRIORITY);
        // An empty vmap does not load.
        if !members.labs.is_empty() {
            // iifname vmap { "rnl-ID" : goto ROOTNODE-ENV-ID, ... }
            let chains = members.labs.keys().map(|id| (id.bridge_name(), id.chain_name()));
            self.rule([dispatch(meta(MetaKey::Iifname), chains)]);
        }
        // iifname "rnl-*" drop
        self.rule([from_lab(), DROP]);
        for (protocol, ports) in served() {
            // tcp dport { 13128, ... } drop
            self.rule([to_proxy(protocol, ports), DROP]);
        }
        for side in ["saddr", "daddr"] {
            // iifname != "lo" ip saddr POOL drop
            let remote = is_not(meta(MetaKey::Iifname), text("lo"));
            self.rule([remote, is(field("ip", side), range(pool)), DROP]);
        }
    }

    /// What a lab may send to its own gateway address.
    fn services(&mut self) {
        self.chains.push(chain("services"));
        // Only replies to the host's own connections, and not `ct state established`: what a lab
        // opened while the table was gone ends when the table is back.
        // ct direction reply accept
        self.rule([is(ct("direction"), text("reply")), ACCEPT]);
        for (protocol, ports) in served() {
            // ct status dnat tcp dport { 13128, ... } accept
            self.rule([has_flag(ct("status"), "dnat"), to_proxy(protocol, ports), ACCEPT]);
        }
        self.rule([goto("refuse")]);
    }

    /// A plain reject is rate-limited into timeouts; a reset is not.
    fn refuse(&mut self) {
        self.chains.push(chain("refuse"));
        // meta l4proto tcp reject with tcp reset
        self.rule([is(meta(MetaKey::L4proto), text("tcp")), RESET]);
        self.rule([REJECT]);
    }

    fn lab(&mut self, id: &LabId, subnet: Subnet) {
        self.chains.push(chain(&id.chain_name()));
        let own_source = || is(field("ip", "saddr"), text(subnet.address()));
        // ip saddr LAB ip daddr GATEWAY goto services
        let to_gateway = is(field("ip", "daddr"), text(subnet.gateway()));
        self.rule([own_source(), to_gateway, goto("services")]);
        // ip saddr LAB goto refuse
        self.rule([own_source(), goto("refuse")]);
        self.rule([DROP]);
    }
}
