//! The stable codes of a lab's failure. They reach users as `error_code`.

/// The image is not on the host and could not be pulled.
pub const IMAGE_UNAVAILABLE: &str = "IMAGE_UNAVAILABLE";
/// The host's subnet pool is used up.
pub const NO_SUBNET: &str = "NO_SUBNET";
/// The lab's firewall chain could not be installed, so the lab was not started.
pub const FIREWALL_UNAVAILABLE: &str = "FIREWALL_UNAVAILABLE";
/// The lab is nested and its host does not remap users, so the lab was not started.
pub const USERNS_UNAVAILABLE: &str = "USERNS_UNAVAILABLE";
/// Docker refused to make or start the lab.
pub const START_FAILED: &str = "START_FAILED";
/// The lab was not ready within `startup_budget`.
pub const STARTUP_BUDGET_EXCEEDED: &str = "STARTUP_BUDGET_EXCEEDED";
/// The container's main process ended.
pub const CONTAINER_EXITED: &str = "CONTAINER_EXITED";
/// The container no longer exists.
pub const LAB_LOST: &str = "LAB_LOST";
/// The lab's port stayed silent for `silent_after`.
pub const PORT_SILENT: &str = "PORT_SILENT";
/// The lab used more disk than `storage_mb`.
pub const STORAGE_LIMIT_EXCEEDED: &str = "STORAGE_LIMIT_EXCEEDED";
/// The lab's kept paths could not be saved, so it was not removed.
pub const SAVE_FAILED: &str = "SAVE_FAILED";
/// The host did not accept the lab's wanted state.
pub const HOST_REJECTED: &str = "HOST_REJECTED";
/// The host holds the lab in a later state than the database does, as after a restore.
pub const LAB_ORPHANED: &str = "LAB_ORPHANED";
