//! The firewall's rules. Each stands under its nft syntax.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;
use nftables::{
    expr::{FibFlag, FibResult, MetaKey},
    schema::{Chain, Rule},
    types::{NfChainPolicy, NfChainType, NfFamily, NfHook},
};
use rootnode_proto::{LabId, ports};

use super::syntax::*;
use crate::subnet::Subnet;

pub const TABLE: &str = "rootnode";
/// The map from each lab's bridge to its chain.
pub const LABS: &str = "labs";

/// Before defragmentation (-400), which would answer a forged source with an ICMP error.
const GUARD_PRIORITY: i32 = -450;
/// Before Docker's own destination NAT (-100), so that no published port shadows the proxy.
const REDIRECT_PRIORITY: i32 = -110;
const FILTER_PRIORITY: i32 = -10;

/// Fills the chain `expire`. It is in nft's own syntax, since nft 1.0.6 drops a `policy` from JSON.
pub const EXPIRY: &str = "table inet rootnode {
  ct timeout tcp-expiry { protocol tcp; policy = { time_wait: 2, close: 2 }; }
  ct timeout udp-expiry { protocol udp; policy = { unreplied: 10, replied: 10 }; }
  chain expire { ct timeout set \"tcp-expiry\"; ct timeout set \"udp-expiry\"; }
}";

/// The chains that the table has even without labs, each with how many rules it holds.
pub fn fixed_chains(pool: Ipv4Net) -> BTreeMap<String, usize> {
    let mut chains = BTreeMap::new();
    for rule in fixed(pool).rules {
        *chains.entry(rule.chain.into_owned()).or_default() += 1;
    }
    chains
}

pub fn fixed(pool: Ipv4Net) -> Rules {
    let mut table = Rules::default();
    table.guard();
    table.redirect();
    table.forward();
    table.input(pool);
    table.output();
    table.services();
    table.refuse();
    table.chains.push(chain("expire"));
    table
}

/// `ct count` leaves out closed connections, which stay in the kernel's table for 2 s. So half of
/// `tracked` is for open ones, and half for as many as the rate lets the lab open in that time.
pub fn lab(id: &LabId, subnet: Subnet, tracked: u32) -> Rules {
    let mut table = Rules { chains: vec![chain(&id.chain_name())], rules: Vec::new() };
    let own_source = || is(field("ip", "saddr"), text(subnet.address()));
    // ip saddr LAB ct state new limit rate over 1000/second burst 500 packets drop
    table.rule([own_source(), is_new(), rate_over(tracked / 5, tracked / 10), DROP]);
    // ip saddr LAB ct state new ct count over 2500 goto refuse
    table.rule([own_source(), is_new(), count_over(tracked / 2), goto("refuse")]);
    // ip saddr LAB ip daddr GATEWAY goto services
    let to_gateway = is(field("ip", "daddr"), text(subnet.gateway()));
    table.rule([own_source(), to_gateway, goto("services")]);
    // ip saddr LAB goto refuse
    table.rule([own_source(), goto("refuse")]);
    table.rule([DROP]);
    table
}

pub fn chain(name: &str) -> Chain<'static> {
    let name = name.to_owned().into();
    Chain { family: NfFamily::INet, table: TABLE.into(), name, ..Chain::default() }
}

fn lab_bridges() -> Expr {
    text(format_args!("{}*", LabId::BRIDGE_PREFIX))
}

fn from_lab() -> Stmt {
    is(meta(MetaKey::Iifname), lab_bridges())
}

fn is_new() -> Stmt {
    has_flag(ct("state"), "new")
}

fn served() -> [(&'static str, &'static [ports::Port]); 2] {
    [("tcp", &ports::TCP), ("udp", &ports::UDP)]
}

fn to_proxy(protocol: &'static str, ports: &[ports::Port]) -> Stmt {
    is(field(protocol, "dport"), set(ports.iter().map(|each| port(each.listening))))
}

#[derive(Default)]
pub struct Rules {
    pub chains: Vec<Chain<'static>>,
    pub rules: Vec<Rule<'static>>,
}

impl Rules {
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

    fn input(&mut self, pool: Ipv4Net) {
        self.base_chain("input", NfChainType::Filter, NfHook::Input, FILTER_PRIORITY);
        // iifname vmap @labs
        self.rule([dispatch(meta(MetaKey::Iifname), LABS)]);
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

    /// A student decides how often the gateway connects to their lab, too.
    fn output(&mut self) {
        self.base_chain("output", NfChainType::Filter, NfHook::Output, FILTER_PRIORITY);
        // oifname "rnl-*" ct state new jump expire
        self.rule([is(meta(MetaKey::Oifname), lab_bridges()), is_new(), jump("expire")]);
    }

    /// What a lab may send to its own gateway address.
    fn services(&mut self) {
        self.chains.push(chain("services"));
        // Only replies to the host's own connections, and not `ct state established`: what a lab
        // opened while the table was gone ends when the table is back.
        // ct direction reply accept
        self.rule([is(ct("direction"), text("reply")), ACCEPT]);
        // ct state new jump expire
        self.rule([is_new(), jump("expire")]);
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
}
