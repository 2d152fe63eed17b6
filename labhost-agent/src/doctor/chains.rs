//! Reads a firewall table's listing, and follows a lab's packet through it.

use std::collections::BTreeMap;

use rootnode_proto::LabId;

/// nftables itself allows no deeper jumps.
const MAX_JUMPS: u8 = 16;

#[derive(Default)]
pub struct Chain {
    /// Such as `input`. Only a base chain has one.
    pub hook: Option<String>,
    pub drops_the_rest: bool,
    /// In nft's syntax.
    pub rules: Vec<String>,
}

pub struct Table(pub BTreeMap<String, Chain>);

impl Table {
    /// From `nft list table`.
    pub fn from_nft(listing: &str) -> Self {
        let (mut chains, mut lines) = (BTreeMap::new(), listing.lines().map(str::trim));
        while let Some(line) = lines.next() {
            let Some(name) = line.strip_prefix("chain ") else { continue };
            let mut chain = Chain::default();
            for line in lines.by_ref().take_while(|line| *line != "}") {
                if line.starts_with("type ") {
                    chain.hook = line.split(' ').nth(3).map(Into::into);
                    chain.drops_the_rest = line.contains("policy drop");
                } else {
                    chain.rules.push(line.into());
                }
            }
            chains.insert(name.trim_end_matches(" {").into(), chain);
        }
        Self(chains)
    }

    /// From `iptables -S`. Rules with other conditions than a lab's bridge are left out.
    pub fn from_iptables(listing: &str) -> Self {
        let mut chains = BTreeMap::<String, Chain>::new();
        let bridges = format!("{}+", LabId::BRIDGE_PREFIX);
        for line in listing.lines() {
            let words: Vec<_> = line.split(' ').collect();
            let (name, target) = match words[..] {
                ["-P", name, policy] => {
                    let (hook, drops_the_rest) = (Some(name.to_lowercase()), policy == "DROP");
                    chains.insert(name.into(), Chain { hook, drops_the_rest, rules: Vec::new() });
                    continue;
                }
                ["-A", name, "-j", target, ..] => (name, target),
                ["-A", name, "-i" | "-o", on, "-j", target, ..] if on == bridges => (name, target),
                _ => continue,
            };
            chains.entry(name.into()).or_default().rules.push(match target {
                "ACCEPT" | "DROP" | "REJECT" | "RETURN" => target.to_lowercase(),
                other => format!("jump {other}"),
            });
        }
        Self(chains)
    }

    /// The input and output chains that stop what no rule singles out, labs' packets included.
    pub fn blocking(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, chain)| {
            let hook = chain.hook.as_deref().filter(|hook| ["input", "output"].contains(hook))?;
            self.drops(name, MAX_JUMPS).unwrap_or(chain.drops_the_rest).then_some((&**name, hook))
        })
    }

    /// `None` when the packet leaves the chain undecided.
    fn drops(&self, chain: &str, jumps_left: u8) -> Option<bool> {
        let bridges = format!("\"{}*\"", LabId::BRIDGE_PREFIX);
        for rule in &self.0.get(chain)?.rules {
            let words: Vec<_> = rule.split(' ').collect();
            let mut rest = &words[..];
            loop {
                rest = match rest {
                    ["iifname" | "oifname", on, rest @ ..] if *on == bridges => rest,
                    ["counter", "packets", _, "bytes", _, rest @ ..] => rest,
                    _ => break,
                };
            }
            match rest {
                ["accept", ..] => return Some(false),
                ["drop" | "reject", ..] => return Some(true),
                ["return", ..] => return None,
                [how @ ("jump" | "goto"), target, ..] => {
                    let verdict = self.drops(target, jumps_left.checked_sub(1)?);
                    if verdict.is_some() || *how == "goto" {
                        return verdict;
                    }
                }
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(policy: &str, input: &str, other: &str) -> bool {
        let listing = format!(
            "table inet t {{\n chain in {{\n type filter hook input priority filter; policy {policy};\n\
             {input}\n }}\n chain other {{\n {other}\n }}\n}}"
        );
        Table::from_nft(&listing).blocking().count() > 0
    }

    #[test]
    fn the_first_rule_that_covers_every_lab_decides() {
        let labs = r#"iifname "rnl-*" counter packets 0 bytes 0 accept"#;
        assert!(!blocks("accept", "tcp dport 23 drop", "drop"));
        assert!(blocks("drop", "tcp dport 22 accept", labs));
        assert!(!blocks("drop", "jump other", labs));
        assert!(blocks("accept", &format!("jump other\n{labs}"), "reject with icmpx no-route"));
        assert!(!blocks("accept", "jump other", "return\ndrop"));
        assert!(blocks("drop", &format!("goto other\n{labs}"), "tcp dport 22 accept"));
    }
}
