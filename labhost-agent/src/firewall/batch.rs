//! The batches that write the table: all of it, or only the labs that came and went.

use std::collections::HashSet;

use nftables::{
    schema::{Element, FlushObject, NfCmd, NfListObject, Table},
    types::NfFamily,
};
use rootnode_proto::LabId;
use serde::Serialize;
use serde_json::json;

use super::{
    ruleset::{self, LABS, Rules, TABLE, chain},
    syntax::{Expr, leads_to, text},
};
use crate::{roster::Members, settings::Settings, subnet::Subnet};

/// What to do about the table that is there.
pub enum Existing<'a> {
    /// Flush it and delete those of these chains that are no longer wanted. No packet is lost.
    Chains(&'a [String]),
    /// Delete it. That undoes any tampering, but drops packets for a moment.
    Untrusted,
}

/// Commands that the kernel applies all at once, or not at all.
#[derive(Serialize)]
pub struct Batch {
    nftables: Vec<Command>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Command {
    Typed(Box<NfCmd<'static>>),
    /// The `nftables` crate cannot name the type of a map to verdicts.
    Untyped(serde_json::Value),
}

impl Batch {
    fn push(&mut self, commands: impl IntoIterator<Item = NfCmd<'static>>) {
        self.nftables.extend(commands.into_iter().map(Box::new).map(Command::Typed));
    }

    /// `VERB map inet rootnode labs { type ifname : verdict; }`
    fn map(&mut self, verb: &str) {
        let map = json!({ "family": "inet", "table": TABLE, "name": LABS, "type": "ifname", "map": "verdict" });
        self.nftables.push(Command::Untyped(json!({ verb: { "map": map } })));
    }

    fn add(&mut self, Rules { chains, rules }: Rules) {
        self.push(chains.into_iter().map(NfListObject::Chain).map(NfCmd::Add));
        self.push(rules.into_iter().map(NfListObject::Rule).map(NfCmd::Add));
    }

    fn add_lab(&mut self, id: &LabId, subnet: Subnet, settings: &Settings) {
        self.add(ruleset::lab(id, subnet, settings.max_tracked_connections));
        // add element labs { "rnl-ID" : goto ROOTNODE-ENV-ID }
        self.push([NfCmd::Add(element(leads_to(id.bridge_name(), id.chain_name())))]);
    }

    fn delete_lab(&mut self, id: &LabId) {
        let objects =
            [element(text(id.bridge_name())), NfListObject::Chain(chain(&id.chain_name()))];
        self.push(objects.map(NfCmd::Delete));
    }
}

/// Leaves exactly the table for `members`, but for what [`ruleset::EXPIRY`] then adds.
pub fn whole(members: &Members, settings: &Settings, existing: &Existing) -> Batch {
    let own = || Table { family: NfFamily::INet, name: TABLE.into(), handle: None };
    let add = || NfCmd::Add(NfListObject::Table(own()));
    let mut batch = Batch { nftables: Vec::new() };
    batch.push([add()]);
    match existing {
        Existing::Untrusted => batch.push([NfCmd::Delete(NfListObject::Table(own())), add()]),
        Existing::Chains(_) => batch.push([NfCmd::Flush(FlushObject::Table(own()))]),
    }
    batch.map("add");
    let fixed = ruleset::fixed(settings.subnet_pool.0);
    if let Existing::Chains(names) = existing {
        batch.map("flush");
        let fixed = fixed.chains.iter().map(|chain| chain.name.to_string());
        let wanted: HashSet<_> = members.labs.keys().map(LabId::chain_name).chain(fixed).collect();
        let stale = names.iter().filter(|name| !wanted.contains(*name));
        batch.push(stale.map(|name| NfCmd::Delete(NfListObject::Chain(chain(name)))));
    }
    batch.add(fixed);
    members.labs.iter().for_each(|(id, member)| batch.add_lab(id, member.subnet, settings));
    batch
}

/// Turns the table for `old` into the one for `new`, and touches no other lab's rules. `None` if
/// they are the same.
pub fn change(old: &Members, new: &Members, settings: &Settings) -> Option<Batch> {
    let lacks = |members: &Members, id: &LabId, subnet| {
        members.labs.get(id).is_none_or(|member| member.subnet != subnet)
    };
    let mut batch = Batch { nftables: Vec::new() };
    for (id, _) in old.labs.iter().filter(|(id, member)| lacks(new, id, member.subnet)) {
        batch.delete_lab(id);
    }
    for (id, member) in new.labs.iter().filter(|(id, member)| lacks(old, id, member.subnet)) {
        batch.add_lab(id, member.subnet, settings);
    }
    Some(batch).filter(|batch| !batch.nftables.is_empty())
}

fn element(element: Expr) -> NfListObject<'static> {
    let (table, name, elem) = (TABLE.into(), LABS.into(), vec![element].into());
    NfListObject::Element(Element { family: NfFamily::INet, table, name, elem })
}
