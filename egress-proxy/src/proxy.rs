//! What every connection shares.

use rootnode_service::LiveFile;

use crate::{
    labs::Labs, options::Limits, policy::Allowlist, refusals::Refusals, relay::Pipes,
    resolver::Noise, upstream::Upstream,
};

pub struct Proxy {
    pub allowlist: LiveFile<Allowlist>,
    pub labs: Labs,
    pub limits: Limits,
    pub noise: Noise,
    pub pipes: Pipes,
    pub refusals: Refusals,
    pub upstream: Upstream,
}
