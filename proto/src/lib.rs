//! The gRPC contracts, and the validated types that both ends of them share.

pub mod allow;
mod codec;
mod ids;
pub mod ports;
mod spec;
pub mod tunnel;

pub use ids::{HostId, InvalidId, LabId, RequestId};
pub use rootnode::{egress::v1 as egress, labhost::v1 as labhost};
pub use spec::SpecError;

/// The encoded descriptors that gRPC reflection serves.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

#[allow(clippy::too_many_lines)]
mod rootnode {
    pub mod egress {
        pub mod v1 {
            tonic::include_proto!("rootnode.egress.v1");
        }
    }
    pub mod labhost {
        pub mod v1 {
            tonic::include_proto!("rootnode.labhost.v1");
        }
    }
}
