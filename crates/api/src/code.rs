//! The stable codes of everything that can go wrong. `docs/api.md` says what each means.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Stable, for programs to branch on. A later version may add codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    // A request is refused.
    InvalidRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    NoSuchRoute,
    MethodNotAllowed,
    BodyTooLarge,
    EnvironmentExists,
    IllegalTransition,
    CohortTemplateDiffers,
    HostInUse,
    HostRemoved,
    KeyExists,
    NoContainer,
    UnknownTemplate,
    IdempotencyKeyReused,
    NoHostAvailable,
    FleetFull,
    DatabaseUnavailable,

    // A request is recorded, and the wait for it has ended.
    Superseded,
    HostUnreachable,
    TeardownPending,
    StartPending,

    // A lab has failed.
    StartupBudgetExceeded,
    ContainerExited,
    ImageUnavailable,
    StartFailed,
    NoSubnet,
    FirewallUnavailable,
    UsernsUnavailable,
    PortSilent,
    StorageLimitExceeded,
    SaveFailed,
    LabLost,
    LabOrphaned,
    HostRejected,

    // The gateway turns a visitor away.
    LabStarting,
    LabSuspended,
    LabFailed,
    LabUnreachable,
    LabEnded,
    TooManyConnections,
    UnknownLink,
    LinkNeeded,
    ForeignOrigin,
    UnsupportedRequest,

    /// Stands for a code that this version does not know.
    #[serde(other)]
    Unknown,
}

crate::name::named_as_in_json!(ErrorCode);
