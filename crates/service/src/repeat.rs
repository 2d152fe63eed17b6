//! Keeps a background loop going.

use std::time::Duration;

const RETRY: Duration = Duration::from_millis(500);

/// Runs `attempt` again whenever it ends. An error that repeats at once is logged once.
pub async fn repeat<F>(name: &str, mut attempt: impl FnMut() -> F)
where
    F: Future<Output = anyhow::Result<()>>,
{
    /// An attempt that lasted this long had got past its earlier error.
    const RECOVERED: Duration = Duration::from_secs(30);
    let mut last_error = String::new();
    loop {
        let began = tokio::time::Instant::now();
        if let Err(error) = attempt().await {
            let error = format!("{error:#}");
            if error != last_error || began.elapsed() > RECOVERED {
                tracing::warn!("{name} will be tried again: {error}");
            }
            last_error = error;
        }
        tokio::time::sleep(RETRY).await;
    }
}
