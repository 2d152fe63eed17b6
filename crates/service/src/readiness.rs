//! Tells a service manager that the program serves.

use sd_notify::NotifyState;

/// Call it once every listener is bound and start-up can no longer fail. Without a
/// `NOTIFY_SOCKET` it does nothing.
pub fn ready() {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!("could not tell NOTIFY_SOCKET that this program is ready: {error}");
    }
}
