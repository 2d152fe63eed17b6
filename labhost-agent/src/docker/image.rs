//! Makes sure that a lab's image is on the host.

use std::time::Duration;

use bollard::query_parameters::{CreateImageOptions, InspectImageOptions};
use futures::TryStreamExt;

use super::{Docker, Result, found};

/// A gigabyte at 5 Mbit/s.
const PULL_DEADLINE: Duration = Duration::from_secs(30 * 60);

impl Docker {
    pub async fn has_image(&self, image: &str) -> Result<bool> {
        let inspect = self.call("inspect the image", |docker| async move {
            docker.inspect_image(image, None::<InspectImageOptions>).await
        });
        Ok(found(inspect.await)?.is_some())
    }

    /// Docker shares one download between pulls of the same layers.
    pub async fn pull(&self, image: &str) -> Result<()> {
        tracing::info!("pulling {image}");
        let options =
            CreateImageOptions { from_image: Some(with_tag(image)), ..Default::default() };
        self.call_within(PULL_DEADLINE, "pull the image", |docker| async move {
            docker.create_image(Some(options), None, None).try_for_each(async |_| Ok(())).await
        })
        .await
    }
}

/// Without a tag or digest, Docker pulls every tag of the repository.
fn with_tag(image: &str) -> String {
    let name = image.rsplit('/').next().unwrap_or(image);
    if name.contains(':') { image.into() } else { format!("{image}:latest") }
}

#[cfg(test)]
mod tests {
    use super::with_tag;

    #[test]
    fn a_registry_port_is_not_a_tag() {
        assert_eq!(with_tag("mirror:5000/lab"), "mirror:5000/lab:latest");
        assert_eq!(with_tag("mirror:5000/lab:2"), "mirror:5000/lab:2");
        assert_eq!(with_tag("lab@sha256:00"), "lab@sha256:00");
    }
}
