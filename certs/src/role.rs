use rootnode_proto::HostId;

/// `.internal` is reserved for private use, so no public authority issues these names.
pub(crate) const DOMAIN: &str = "rootnode.internal";

/// Who a certificate says its holder is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// A platform server, or an operator with grpcurl. It may do anything on any host.
    Controller,
    /// A gateway. It may open tunnels to running labs, and do nothing else.
    Gateway,
    /// One lab host's agent.
    Host(HostId),
}

impl Role {
    /// The DNS name that proves this role.
    pub fn name(&self) -> String {
        match self {
            Self::Controller => format!("controller.{DOMAIN}"),
            Self::Gateway => format!("gateway.{DOMAIN}"),
            Self::Host(id) => format!("{id}.host.{DOMAIN}"),
        }
    }

    /// Where the role's files go in a certificate directory, without their extension.
    pub fn file_stem(&self) -> String {
        match self {
            Self::Controller => "controller".into(),
            Self::Gateway => "gateway".into(),
            Self::Host(id) => format!("host-{id}"),
        }
    }
}
