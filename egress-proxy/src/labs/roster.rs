//! The agent's list of labs, validated as a whole before any of it applies.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};

use anyhow::{Context, ensure};
use ipnet::Ipv4Net;
use rootnode_proto::{
    LabId,
    allow::Rule,
    egress::{EgressLab, SetLabsRequest},
};

use crate::policy::Rules;

/// The two ends of a lab's connection, which is the only pair that its firewall chain accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pair {
    pub address: Ipv4Addr,
    pub gateway: Ipv4Addr,
}

pub struct Roster {
    pub(super) labs: HashMap<Pair, (LabId, Rules)>,
    pub(super) pool: Ipv4Net,
}

impl Roster {
    pub fn gateways(&self) -> HashSet<Ipv4Addr> {
        self.labs.keys().map(|pair| pair.gateway).collect()
    }
}

impl TryFrom<SetLabsRequest> for Roster {
    type Error = anyhow::Error;

    fn try_from(request: SetLabsRequest) -> anyhow::Result<Self> {
        let pool = request.pool.parse().context("`pool` must be a range such as 10.200.0.0/16")?;
        let mut labs = HashMap::new();
        for lab in request.labs {
            let (pair, id, allow) = parse(&lab).with_context(|| format!("lab {:?}", lab.lab_id))?;
            let unique = labs.insert(pair, (id, allow)).is_none();
            ensure!(unique, "two labs have address {} and gateway {}", pair.address, pair.gateway);
        }
        Ok(Self { labs, pool })
    }
}

fn parse(lab: &EgressLab) -> anyhow::Result<(Pair, LabId, Rules)> {
    let pair = Pair {
        address: lab.address.parse().context("`address`")?,
        gateway: lab.gateway.parse().context("`gateway`")?,
    };
    let rule = |entry: &String| entry.parse::<Rule>().with_context(|| format!("entry {entry:?}"));
    Ok((pair, lab.lab_id.parse()?, lab.allow.iter().map(rule).collect::<Result<_, _>>()?))
}
